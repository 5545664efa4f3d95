"""Plain arguments, as libmvd takes them."""

import math
import operator
from collections.abc import Sequence
from typing import SupportsIndex

from ._errors import InvalidError


def code_of(what: str, choice: object, choices: Sequence[object]) -> int:
    """`choices` are in the order of a C enumeration."""
    if choice not in choices:
        raise InvalidError(f"{what} is {choice!r}, not one of {', '.join(map(str, choices))}")
    return choices.index(choice)


def whole_number(what: str, number: SupportsIndex | None, bits: int = 63) -> int:
    if not isinstance(number, SupportsIndex):
        raise TypeError(f"{what} must be an integer, not {number!r}")
    if not 0 <= operator.index(number) < 1 << bits:
        raise InvalidError(f"{what} is {number}, not from 0 to {(1 << bits) - 1}")
    return operator.index(number)


def seconds_of(timeout: float | None, default: float = math.inf) -> float:
    """To libmvd, 0 is the default, and a negative timeout has passed."""
    return default if timeout is None else float(timeout) or -1.0
