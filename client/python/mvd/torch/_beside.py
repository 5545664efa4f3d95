"""A named table is in two optimizers: its TableOptimizer, and a dense one on `parameters()`.

PyTorch has no hook for either of the two places where that matters, so they are wrapped.
"""

import functools
import itertools
from typing import Any

import torch
from torch import Tensor
from torch.amp.grad_scaler import GradScaler
from torch.optim import Optimizer

from ._optimizer import TableOptimizer
from ._weight import Weight


def _unscale_table(weight: Weight, factor: float, iteration: object) -> bool:
    """Returns whether the gradient is finite."""
    weight.gradient()
    for gradient in weight.gradients():
        if factor != 1 and gradient.unscaled_in is not iteration:
            gradient.values().mul_(factor)
            gradient.unscaled_in = iteration
    return all(gradient.values().isfinite().all() for gradient in weight.gradients())


def _unscaling_once(unscale: Any) -> Any:
    @functools.wraps(unscale)
    def unscale_once(scaler: Any, optimizer: Optimizer, factor: Tensor, *rest: Any) -> Any:
        claimed = [
            (weight, owner)
            for group in optimizer.param_groups
            for weight in group["params"]
            if type(weight) is Weight and (owner := weight.claimant()) is not None
        ]
        if not claimed:
            return unscale(scaler, optimizer, factor, *rest)
        for weight, _ in claimed:
            weight.is_hidden = True
        try:
            found = unscale(scaler, optimizer, factor, *rest)
        finally:
            for weight, _ in claimed:
                weight.is_hidden = False
        overflow = found.setdefault(torch.device("cpu"), torch.zeros((), device="cpu"))
        for weight, owner in claimed:
            # A grad_scale is the user's own unscaling.
            is_ours = owner is optimizer or owner.group_of(weight).get("grad_scale", 1) == 1
            # The scaler makes new states in each update().
            if not _unscale_table(
                weight, float(factor) if is_ours else 1, scaler._per_optimizer_states
            ):
                overflow.fill_(1)
        return found

    return unscale_once


def _with_places_for_tables(saved: dict[str, Any], groups: list[dict[str, Any]]) -> dict[str, Any]:
    """In version 0.1 no table was among `parameters()`, so what it saved has no number for one."""
    if len(saved["param_groups"]) != len(groups):
        return saved
    unused, filled = itertools.count(-1, -1), []
    for theirs, own in zip(saved["param_groups"], groups, strict=True):
        is_table = [type(each) is Weight and each.rows.has_own_rule for each in own["params"]]
        if not any(is_table) or len(theirs["params"]) != is_table.count(False):
            filled.append(theirs)
            continue
        numbers = iter(theirs["params"])
        params = [next(unused if each else numbers) for each in is_table]
        names = {"param_names": own["param_names"]} if "param_names" in own else {}
        filled.append({**theirs, **names, "params": params})
    return {**saved, "param_groups": filled}


def _restore_precision(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    """PyTorch has cast the state to each weight's type, but a narrow table's is in float32."""
    for theirs, own in zip(saved["param_groups"], optimizer.param_groups, strict=True):
        for number, weight in zip(theirs["params"], own["params"], strict=True):
            if type(weight) is not Weight or weight.itemsize > 2:
                continue
            for name, values in saved["state"].get(number, {}).items():
                if torch.is_tensor(values) and values.ndim > 0 and name in optimizer.state[weight]:
                    optimizer.state[weight][name] = values


def _migrating(load: Any) -> Any:
    @functools.wraps(load)
    def load_with_tables(optimizer: Optimizer, state_dict: dict[str, Any]) -> Any:
        groups = optimizer.param_groups
        has_tables = any(type(each) is Weight for group in groups for each in group["params"])
        if has_tables and not isinstance(optimizer, TableOptimizer):
            state_dict = _with_places_for_tables(state_dict, groups)
        result = load(optimizer, state_dict)
        if has_tables and not isinstance(optimizer, TableOptimizer):
            _restore_precision(optimizer, state_dict)
        return result

    return load_with_tables


def install() -> None:
    GradScaler._unscale_grads_ = _unscaling_once(GradScaler._unscale_grads_)  # type: ignore[method-assign]
    Optimizer.load_state_dict = _migrating(Optimizer.load_state_dict)  # type: ignore[method-assign]
