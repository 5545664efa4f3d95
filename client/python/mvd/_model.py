"""Objects that are read together."""

from collections.abc import Iterable
from typing import Any

from . import _native
from ._errors import MismatchError
from ._session import Session
from ._sparse import Sparse
from ._table import Table


class Model:
    """Objects that had their names at one moment, pinned: they read on when they are replaced."""

    def __init__(self, session: Session, names: Iterable[str]) -> None:
        self._session = session
        listed = [names] if isinstance(names, str) else list(names)
        opened = zip(listed, session._handle.open_together(listed), strict=True)
        self._objects = {name: self._wrap(name, handle) for name, handle in opened}

    def _wrap(self, name: str, handle: _native.Table | _native.Sparse | None) -> Table | Sparse:
        if isinstance(handle, _native.Table):
            return Table(handle, self._session._origin, name, "pinned")
        if handle is None:
            raise MismatchError(f"'{name}' is a batch, not a table or a sparse matrix")
        return Sparse._opened(handle, self._session, name)

    def __getitem__(self, name: str) -> Any:
        """Return its table or sparse matrix of that name."""
        return self._objects[name]

    @property
    def outdated(self) -> bool:
        """Whether any of them has been replaced or removed, or a follower has a later version."""
        return any(each.outdated for each in self._objects.values())

    def latest(self) -> "Model":
        """Return this, or if it is outdated, the objects that have its names now."""
        return Model(self._session, self._objects) if self.outdated else self

    def __repr__(self) -> str:
        return f"<mvd.Model of {', '.join(map(repr, self._objects))}>"
