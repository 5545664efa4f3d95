"""What PyTorch's tensors need beyond a conversion. This never imports PyTorch."""

import sys
from typing import Any

from numpy.typing import NDArray

from . import _native


def _tensor_class() -> Any:
    return getattr(sys.modules.get("torch"), "Tensor", ())


def check_memory(given: Any, array: NDArray[Any]) -> None:
    """If a tensor has no memory, PyTorch makes `array` of uninitialised bytes or a wild pointer."""
    tensor = _tensor_class()
    if not isinstance(given, tensor) or type(given).__array__ is not tensor.__array__:
        return
    address = given.data_ptr()
    is_offset_from_null = address == given.storage_offset() * given.element_size()
    if array.size > 0 and (is_offset_from_null or array.ctypes.data != address):
        raise TypeError("the tensor has no memory: its storage was freed, or it is being traced")


def widened(given: Any) -> Any:
    """NumPy has no bfloat16."""
    is_such = isinstance(given, _tensor_class()) and str(given.dtype) == "torch.bfloat16"
    return given.float() if is_such else given


def detached(given: Any) -> Any:
    return given.detach().cpu() if isinstance(given, _tensor_class()) else given


def note_written(out: object) -> None:
    if isinstance(out, _tensor_class()):
        _native.note_written(out)
