"""What `table[ids]` returns: a copy that notices when it is taken for the table's own rows."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ._arrays import Array


class Item(np.ndarray[Any, Any]):
    """An array in all else, and whatever is computed from it is a plain one."""

    # Is called when an operator has changed it in place.
    changed: Callable[["Item"], None] | None = None

    def __setitem__(self, index: Any, value: Any) -> None:
        # The caller's stack, `self` and the argument of getrefcount are three references.
        is_nameless = sys.getrefcount(self) <= 3
        if is_nameless and isinstance(self.base, Item):
            is_nameless = sys.getrefcount(self.base) <= 2
        # From Python 3.14 on, the stack may borrow a variable's reference.
        if is_nameless and not any(each is self for each in sys._getframe(1).f_locals.values()):
            raise TypeError(
                "table[ids] is a copy, so assigning into it would leave the table as it was;"
                " use mvd.update_rows for some columns, or table.set"
            )
        super().__setitem__(index, value)

    def __array_wrap__(self, array: Array, context: Any = None, is_scalar: bool = False, /) -> Any:
        if array is self:
            return self
        return array[()] if is_scalar else np.asarray(array)

    def __reduce_ex__(self, protocol: Any, /) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(np.asarray(self))


def _in_place(name: str) -> Callable[[Item, Any], Item]:
    def operator(self: Item, other: Any) -> Item:
        # NumPy would leave the operation to a tensor, which makes a new one.
        operand = np.asarray(other) if hasattr(other, "__array_priority__") else other
        getattr(np.asarray(self), name)(operand)
        if self.changed is not None:
            self.changed(self)
        return self

    return operator


for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "pow",
    "matmul",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]:
    setattr(Item, f"__i{_name}__", _in_place(f"__i{_name}__"))
