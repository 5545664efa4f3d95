"""One step of any number of tables: all of them, or none."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeAlias, TypeVar, cast

import torch
from torch._C._dynamo.eval_frame import get_eval_frame_callback
from torch._compile import _disable_dynamo
from torch.compiler import is_compiling

from .. import _native
from .._errors import StaleError
from .._group import Group
from .._pool import decline_step
from ._ddp import PATIENCE
from ._ranks import average_tables
from ._weight import Weight

_Function = TypeVar("_Function", bound=Callable[..., Any])
_AVERAGED = 1  # MVD_GROUP_STEP_AVERAGED


@lru_cache(maxsize=1024)
def options_of(
    names: tuple[str, ...], values: tuple[float, ...], check_finite: bool = True
) -> _native.StepOptions:
    return _native.StepOptions(dict(zip(names, values, strict=True)), True, check_finite, None)


def uncompiled(function: _Function) -> _Function:
    """As torch.compiler.disable, but quicker where nothing is compiled."""
    disabled = _disable_dynamo(function)

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        is_traced = is_compiling() or get_eval_frame_callback() is not None
        return (disabled if is_traced else function)(*arguments, **options)

    return cast(_Function, call)


FeaturesOf: TypeAlias = Callable[[list[Weight], Group | None], list[Any]]


def step_tables(weights: list[Weight], features_of: FeaturesOf) -> None:
    """Of weights that have a gradient. Those with averaged ones step with their group."""
    groups = [(weight._gradient or weight.held[-1]).group or weight.group for weight in weights]
    for group in dict.fromkeys(groups):
        some = weights
        if groups.count(group) < len(groups):
            some = [weight for weight, own in zip(weights, groups, strict=True) if own is group]
        if group is None:
            _step_alone(some, features_of)
        else:
            _step_together(some, group, features_of)
    torch._C._increment_version(weights)


def _step_alone(weights: list[Weight], features_of: FeaturesOf) -> None:
    while True:
        features = features_of(weights, None)
        try:
            return _native.step_features(features)
        except StaleError:
            # A table moves only before it is stepped by its new rule, so none has changed.
            if not any([weight.rows.follow() for weight in weights]):
                raise


def _step_together(weights: list[Weight], group: Group, features_of: FeaturesOf) -> None:
    if any((gradient := weight.gradient()) and gradient.has_own() for weight in weights):
        average_tables(weights, group, PATIENCE)
    try:
        for weight in weights:
            weight.rows.follow()
        features = features_of(weights, group)
    except Exception:
        decline_step(group, PATIENCE)
        raise
    _native.group_step(group._handle, features, _AVERAGED, PATIENCE)
