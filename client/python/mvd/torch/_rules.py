"""torch.optim's optimizers in the terms of mvd's."""

import inspect
import math
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from torch import optim

from .._errors import InvalidError


class Rule(NamedTuple):
    name: str
    parameters: dict[str, float]
    parts: Mapping[str, str] = {}  # the table's name for each part of the optimizer's state
    # The rows that move though they have no gradient.
    also: Literal["moving", "all"] | None = None
    start: float = 0  # of the state


Translate = Callable[[dict[str, Any], int], Rule]


def _sgd(group: dict[str, Any], step: int) -> Rule:
    parameters = {"lr": group["lr"], "weight_decay": group["weight_decay"]}
    if group["momentum"] == 0:
        return Rule("sgd", parameters, also="all" if group["weight_decay"] else None)
    parameters |= {name: group[name] for name in ("momentum", "nesterov")}
    parameters["dampening"] = group["dampening"] if step > 1 else 0
    also: Any = "all" if group["weight_decay"] else "moving"
    return Rule("momentum", parameters, {"momentum_buffer": "velocity"}, also)


def _adagrad(group: dict[str, Any], step: int) -> Rule:
    parameters = {"eps": group["eps"], "weight_decay": group["weight_decay"]}
    parameters["lr"] = group["lr"] / (1 + (step - 1) * group["lr_decay"])
    also: Any = "all" if group["weight_decay"] else None
    return Rule("adagrad", parameters, {"sum": "sum"}, also, group["initial_accumulator_value"])


def _adam(group: dict[str, Any], step: int) -> Rule:
    if group.get("amsgrad"):
        raise InvalidError("a table cannot step by Adam with amsgrad")
    decay = "decoupled_decay" if group.get("decoupled_weight_decay") else "weight_decay"
    parameters = dict(zip(("beta1", "beta2"), group["betas"], strict=True))
    parameters |= {"lr": group["lr"], "eps": group["eps"], "global_step": step}
    parameters[decay] = group.get("weight_decay", 0)
    return Rule("adam", parameters, {"exp_avg": "m", "exp_avg_sq": "v"})


def _adam_w(group: dict[str, Any], step: int) -> Rule:
    return _adam({**group, "decoupled_weight_decay": True}, step)


def _sparse_adam(group: dict[str, Any], step: int) -> Rule:
    # It adds eps before it corrects v.
    return _adam({**group, "eps": group["eps"] / math.sqrt(1 - group["betas"][1] ** step)}, step)


_RULES: dict[type[optim.Optimizer], Translate] = {
    optim.SGD: _sgd,
    optim.Adagrad: _adagrad,
    optim.AdamW: _adam_w,
    optim.Adam: _adam,
    optim.SparseAdam: _sparse_adam,
}


def translation_of(optimizer: optim.Optimizer) -> Translate | None:
    """Also of a subclass, unless it has a step of its own."""
    if (kind := type(optimizer)) in _RULES:
        return _RULES[kind]
    for known, translate in _RULES.items():
        if issubclass(kind, known) and inspect.unwrap(kind.step) is inspect.unwrap(known.step):
            return translate
    return None


def no_rule_for(optimizer: optim.Optimizer) -> InvalidError:
    return InvalidError(
        f"a table cannot step by {type(optimizer).__name__}; give its weight to one of"
        f" torch.optim's {', '.join(each.__name__ for each in _RULES)}, or to TableOptimizer"
    )
