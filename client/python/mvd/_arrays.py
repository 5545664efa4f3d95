"""What users pass as ids, values and results, turned into arrays that libmvd can use."""

import operator
from collections.abc import Callable
from types import EllipsisType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._arguments import code_of
from ._errors import InvalidError
from ._tensors import check_memory, note_written, widened


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


Array: TypeAlias = NDArray[Any]
Type: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[int, ...]
Values: TypeAlias = ArrayLike | SupportsDLPack
Ids: TypeAlias = Values | range | slice | EllipsisType
ReadyIds: TypeAlias = Array | range | EllipsisType
Buffer: TypeAlias = Array | SupportsDLPack

# A call returns its `out`, or else a new array. TypeVar has no default before Python 3.13.
if TYPE_CHECKING:
    import typing_extensions

    Out = typing_extensions.TypeVar("Out", bound=Buffer, default=Array)
else:
    Out = TypeVar("Out", bound=Buffer)

# In the order of mvd_type.
TYPES: tuple[Type, ...] = tuple(map(np.dtype, ("f4", "f8", "i4", "i8", "i1", "u1", "u4", "u8")))
FLOAT_TYPES = TYPES[:2]
FLOAT64, INT64, UINT64 = TYPES[1], TYPES[3], TYPES[7]
# What a table may store, by mvd_type. The last three take and give float32.
STORED_TYPES = {
    **{code: each.name for code, each in enumerate(TYPES[:4])},
    **{9: "bfloat16", 8: "float16", 4: "int8"},
}


def type_code(dtype: Any, allowed: tuple[Type, ...]) -> int:
    return code_of("dtype", np.dtype(dtype).name, [each.name for each in allowed])


def name_of_type(dtype: Any) -> str:
    """Of NumPy's types, PyTorch's, and "bfloat16", which NumPy lacks."""
    if str(dtype).startswith("torch.") or str(dtype) == "bfloat16":
        return str(dtype).removeprefix("torch.")
    return str(np.dtype(dtype).name)


def stored_code(dtype: Any) -> int:
    return list(STORED_TYPES)[code_of("dtype", name_of_type(dtype), list(STORED_TYPES.values()))]


def value_type(stored: int) -> Type:
    return TYPES[stored if stored < 4 else 0]


def as_array(given: Any) -> Array:
    """With no copy, if it has memory of its own."""
    if isinstance(given, np.ndarray) and hasattr(given, "mask"):
        raise TypeError("a masked array would lose its mask; pass its filled() or compressed()")
    if not hasattr(given, "__array__") and hasattr(given, "__dlpack__"):
        return np.from_dlpack(given)
    array = np.asarray(given)
    check_memory(given, array)
    return array


def is_ready(array: Array) -> bool:
    flags = array.flags
    return flags.c_contiguous and flags.aligned


def ready(array: Array, dtype: Type) -> Array:
    return array if array.dtype == dtype and is_ready(array) else np.array(array, dtype, order="C")


def integers_of(given: object, what: str = "ids") -> Array:
    array = as_array(given)
    kind = array.dtype.kind
    if kind in "iu":
        return ready(array, np.dtype(array.dtype.char) if array.itemsize >= 4 else INT64)
    if kind == "O" or (kind == "f" and isinstance(given, list | tuple)):
        # NumPy has no one type for an empty list, or for keys on both sides of 2^63.
        items = np.array(given, object)
        if all(isinstance(item, int | np.integer) for item in items.flat):
            keys = [operator.index(item) for item in items.flat]
            if not all(-(1 << 63) <= key < 1 << 64 for key in keys):
                raise InvalidError(f"{what} must fit in 64 bits")
            return np.array([key % (1 << 64) for key in keys], UINT64).reshape(items.shape)
    hint = "; numpy.flatnonzero turns a mask into ids" if kind == "b" else ""
    found = "None" if given is None else array.dtype
    raise TypeError(f"{what} must be integers, not {found}{hint}")


def strings_of(given: object) -> Array:
    """As objects, which libmvd's binding then checks to be str."""
    if isinstance(given, slice | range):
        raise TypeError(f"keys must be strings, not a {type(given).__name__}")
    return np.asarray(given, object, order="C")


def ids_of(given: Ids, length: int | None, what: str = "ids") -> ReadyIds:
    """`length` is what a slice refers to. A keyed table has none."""
    if given is ...:
        return given
    if isinstance(given, slice):
        if length is None:
            raise TypeError("a keyed table has no slices; pass its keys, or a range of them")
        given = range(*given.indices(length))
    if isinstance(given, range):
        if given.step == 1 and 0 <= given.start < 1 << 64:
            return given
        given = np.arange(given.start, given.stop, given.step)
    return integers_of(given, what)


def shape_of(ids: ReadyIds, length: int) -> Shape:
    if ids is ...:
        return (length,)
    return (len(ids),) if isinstance(ids, range) else ids.shape


def values_of(given: Values, dtype: Type, shape: Shape | None = None) -> Array:
    """Converts, and broadcasts to `shape`. Only a float's last digits may be lost."""
    array = as_array(widened(given))
    if array.dtype != dtype and array.size > 0:
        array = _converted(array, dtype)
    if shape is not None and array.shape != shape:
        try:
            array = np.broadcast_to(array, shape)
        except ValueError:
            raise InvalidError(f"values of shape {array.shape} do not fit {shape}") from None
    return ready(array, dtype)


def _converted(array: Array, dtype: Type) -> Array:
    if array.dtype.kind not in ("biuf" if dtype.kind == "f" else "biu"):
        raise TypeError(f"values of type {array.dtype} cannot become {dtype}")
    if dtype.kind != "f" and not np.can_cast(array.dtype, dtype):
        for extreme in (int(array.min()), int(array.max())):
            if not np.iinfo(dtype).min <= extreme <= np.iinfo(dtype).max:
                raise OverflowError(f"{extreme} does not fit in {dtype}")
    try:
        with np.errstate(over="raise", under="ignore"):
            return array.astype(dtype, order="C")
    except FloatingPointError:
        raise OverflowError(f"a value does not fit in {dtype}") from None


def fill(
    out: Out | None, shape: Shape, dtype: Type, compute: Callable[[Array], object], *inputs: object
) -> Out:
    """Has `compute` write a result, straight into `out` if that suits it and overlaps no input."""
    if out is None:
        result = np.empty(shape, dtype)
        compute(result)
        return cast(Out, result)
    target = _target_of(out, shape, dtype)
    if (
        target.dtype == dtype
        and is_ready(target)
        and not any(isinstance(x, np.ndarray) and np.may_share_memory(x, target) for x in inputs)
    ):
        compute(target)
    else:
        target[...] = fill(None, shape, dtype, compute)
    note_written(out)
    return out


def _target_of(out: Buffer, shape: Shape, dtype: Type) -> Array:
    # Anything else might be copied, and the result lost.
    if not hasattr(out, "__dlpack__"):
        raise TypeError(f"out must be an array or a tensor, not {type(out).__name__}")
    target = as_array(out)
    if target.shape != shape:
        raise InvalidError(f"out has shape {target.shape}, and the result {shape}")
    if target.dtype != dtype and not _holds_all(target.dtype, dtype):
        raise TypeError(f"out has type {target.dtype}, and the result {dtype}")
    if not target.flags.writeable:
        raise InvalidError("out is read-only")
    steps = (step for step, side in zip(target.strides, shape, strict=True) if side > 1)
    if target.size > 0 and 0 in steps:
        raise InvalidError("out is expanded or broadcast, so its elements share memory")
    return target


def _holds_all(wide: Type, narrow: Type) -> bool:
    # NumPy calls it safe to round 64-bit integers.
    is_rounded = narrow in (INT64, UINT64) and wide.kind in "fc"
    return np.can_cast(narrow, wide) and not is_rounded
