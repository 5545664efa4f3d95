"""How a handle that was pickled finds its daemon and its job again."""

import contextlib
import weakref
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from . import _native
from ._errors import Error, StaleError, UnavailableError

_T = TypeVar("_T")


class Origin(NamedTuple):
    address: bytes
    job: bytes
    timeout: float
    threads: int

    def connect(self) -> _native.Session:
        return _native.connect(*self)


class Link:
    """A connection that all unpickled tables and matrices of one origin share."""

    def __init__(self, origin: Origin) -> None:
        self.session = origin.connect()


_links: weakref.WeakValueDictionary[Origin, Link] = weakref.WeakValueDictionary()


def open_through(origin: Origin, opener: Callable[[_native.Session], _T]) -> tuple[_T, Link]:
    """The link is shared for as long as the caller keeps it."""
    if (link := _links.get(origin)) is not None:
        with contextlib.suppress(StaleError, UnavailableError):  # it may be to an earlier daemon
            return opener(link.session), link
    link = _links[origin] = Link(origin)
    return opener(link.session), link


def unpickled(kind: type[_T], attributes: dict[str, object]) -> _T:
    """An object whose `_handle` is a cached property.

    If it cannot be opened, its first use says so: an error here would hang a multiprocessing.Pool.
    """
    made = kind.__new__(kind)
    vars(made).update(attributes)
    with contextlib.suppress(Error):
        _ = made._handle  # type: ignore[attr-defined]
    return made
