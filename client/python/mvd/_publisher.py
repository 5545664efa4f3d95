"""Making tables that nobody sees until they are whole."""

from abc import ABC, abstractmethod
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from . import _native, _spec
from ._arguments import code_of
from ._arrays import (
    STORED_TYPES,
    Values,
    as_array,
    integers_of,
    name_of_type,
    stored_code,
    strings_of,
    value_type,
    values_of,
)
from ._errors import InvalidError
from ._tensors import detached, widened

_Result = TypeVar("_Result")


def _type_to_store(values: Any, has_rows: bool) -> str:
    own = name_of_type(values.dtype)
    if own in ("bfloat16", "float16"):
        return own if has_rows else "float32"
    if own in STORED_TYPES.values() and own != "int8":
        return own
    return "int32" if np.can_cast(own, np.int32) else "int64"


class Publisher(ABC, Generic[_Result]):
    """A session, or a transaction."""

    @property
    @abstractmethod
    def _handle(self) -> _native.Session: ...

    @abstractmethod
    def _published(self, name: str) -> _Result: ...

    def publish(
        self,
        name: str,
        values: Values,
        keys: Values | None = None,
        *,
        replace: bool = False,
        dtype: DTypeLike | None = None,
        optimizer: _spec.Optimizer | str | None = None,
        locking: _spec.Locking = "locked",
        lifetime: _spec.Lifetime = "daemon",
        placement: _spec.Placement = None,
    ) -> _Result:
        """Make a table of an array or a tensor, which nobody sees until it is whole.

        keys: integers or strings, one for each row, for a keyed table that grows.
        replace: take the name from the object that has it, in one step.
        dtype: what to store; by default the values' own type.
        """
        given = detached(values)
        array = as_array(widened(given))
        if array.ndim not in (1, 2):
            raise InvalidError(f"a table has one or two dimensions, not the shape {array.shape}")
        if dtype is None:
            typed = given if hasattr(given, "detach") else array
            dtype = _type_to_store(typed, array.ndim == 2 or keys is not None)
        named: Any = ...
        if keys is not None:
            listed = keys if hasattr(keys, "__array__") else list(keys)  # type: ignore[arg-type]
            has_strings = isinstance(next(iter(np.asarray(detached(listed), object).flat), 0), str)
            named = strings_of(listed) if has_strings else integers_of(detached(listed), "keys")
            if named.shape != array.shape[:1]:
                raise InvalidError(f"there are {len(array)} rows, but keys of shape {named.shape}")
        kind = "keyed" if keys is not None else "matrix" if array.ndim == 2 else "array"
        fields = {
            "kind": _spec.KINDS.index(kind),
            "rows": len(array) if keys is None else 0,
            "cols": array.shape[1] if array.ndim == 2 else 1,
            "type": (code := stored_code(dtype)),
            "locking": code_of("locking", locking, _spec.LOCKINGS),
            "lifetime": code_of("lifetime", lifetime, _spec.LIFETIMES),
            **_spec.init_fields(None, name),
            **_spec.optimizer_fields(optimizer),
            **_spec.placement_fields(placement),
            **_spec.key_fields("str" if keys is not None and has_strings else "int"),
        }
        self._handle.publish(name, fields, named, values_of(array, value_type(code)), bool(replace))
        return self._published(name)

    def convert(
        self,
        source: str,
        dtype: DTypeLike,
        name: str,
        *,
        replace: bool = False,
        lifetime: _spec.Lifetime = "daemon",
    ) -> _Result:
        """Publish as `name` a copy of a table that stores another floating type, or "int8".

        It has the same keys and, unless it is "int8", the same optimizer and state.
        """
        code = code_of("lifetime", lifetime, _spec.LIFETIMES)
        self._handle.convert(source, stored_code(dtype), name, code, bool(replace))
        return self._published(name)
