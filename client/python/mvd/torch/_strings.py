"""String keys, which no tensor can hold."""

import json
from collections.abc import Sequence
from typing import Any, TypeAlias, cast

import numpy as np
import torch
from torch import Tensor

from .._arrays import Array, strings_of
from .._errors import InvalidError

Keys: TypeAlias = Tensor | Array | Sequence[Any] | str


class Strings(np.ndarray[Any, Any]):
    """An array of str, with as much of a tensor's interface as a lookup asks of its ids."""

    is_cpu, is_nested = True, False
    device = torch.device("cpu")  # type: ignore[assignment]

    def dim(self) -> int:
        return self.ndim

    def numel(self) -> int:
        return self.size


def as_ids(given: Keys) -> Tensor:
    strings = strings_of(given)
    if strings.size > 0 and not isinstance(first := strings.flat[0], str):
        raise TypeError(
            "expected a tensor of ids, or strings in lists of equal length, not"
            f" {type(given).__name__} of {type(first).__name__}"
        )
    return cast(Tensor, strings.view(Strings))


def as_bytes(value: object) -> Tensor:
    """For a state dict. Bytes survive an optimizer's cast of its state to the weight's type."""
    return torch.from_numpy(np.frombuffer(json.dumps(value).encode(), np.uint8).copy())


def from_bytes(tensor: Tensor, what: str) -> Any:
    try:
        return json.loads(tensor.to("cpu", torch.uint8).numpy().tobytes())
    except ValueError:
        raise InvalidError(f"the saved {what} are not those of such a table") from None
