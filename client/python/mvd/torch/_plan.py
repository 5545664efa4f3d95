"""What a lookup needs to know of its modules. Asking dozens of them takes longer than the rows."""

import operator
from collections.abc import Sequence
from typing import Any

from .._pool import POOLINGS
from ._gradient import Place
from ._weight import Weight, changes

_HOOKS = "_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"
_weight_in = operator.methodcaller("get", "weight")


def take_one_call(bags: Sequence[Any]) -> bool:
    """Whether a collection may look up its bags' rows without calling them."""
    dtype = bags[0].weight.dtype
    for bag in bags:
        weight = bag._parameters.get("weight")
        if not (isinstance(weight, Weight) and weight.dtype is dtype and bag._is_only_a_lookup()):
            return False
    return True


def hooks_of(bags: Sequence[Any]) -> list[dict[int, Any]]:
    return [getattr(bag, name) for bag in bags for name in _HOOKS]


class Plan:
    """It holds no module, so that one can keep its plan and still go with its last reference."""

    def __init__(self, modules: Sequence[Any]) -> None:
        self._changes, self._modules = changes.count, list(map(id, modules))
        self._parameters = [module._parameters for module in modules]
        self.weights: list[Weight] = list(map(_weight_in, self._parameters))
        self.dtype = modules[0].weight.dtype
        self.hooks = hooks_of(modules)
        self.places: list[Place] = []
        self.width = 0
        for number, module in enumerate(modules):
            pooling = POOLINGS.index(getattr(module, "mode", "sum"))
            self.places.append((number, self.width, pooling, module.padding_idx))
            self.width += module.embedding_dim
        self.takes_one_call = hasattr(modules[0], "mode") and take_one_call(modules)


def plan_of(module: Any) -> Plan:
    plan: Plan | None = module._plan
    members = module._members()
    if (
        plan is None
        or plan._changes != changes.count
        or plan._modules != list(map(id, members))
        # PyTorch swaps parameters with no word to their module.
        or not all(map(operator.is_, map(_weight_in, plan._parameters), plan.weights))
    ):
        plan = vars(module)["_plan"] = Plan(members)
    return plan
