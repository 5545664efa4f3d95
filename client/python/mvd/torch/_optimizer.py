"""The step of tables by their own optimizers."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch.optim.optimizer import _global_optimizer_post_hooks, _global_optimizer_pre_hooks

from .. import _spec
from .._errors import InvalidError
from .._group import Group
from ._rows import identity_of
from ._state import bind, copy_keyed_state, strays_of
from ._step import options_of, step_tables, uncompiled
from ._weight import Weight


class TableOptimizer(torch.optim.Optimizer):
    """Steps each named table in `model` by its own optimizer. Other optimizers leave those to it.

    A table has a parameter group with its optimizer's parameters, so schedulers work. With
    `check_finite`, a gradient that is not finite, or whose square overflows, refuses the step. The
    gradients then stay until `zero_grad`.
    """

    def __init__(self, model: torch.nn.Module, *, check_finite: bool = True) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError("TableOptimizer takes the model itself, and not its parameters()")
        by_table: dict[object, list[Weight]] = {}
        for weight in model.parameters():
            if not (isinstance(weight, Weight) and weight.rows.has_own_rule):
                continue
            if weight.rows.can_train:
                by_table.setdefault(identity_of(weight.rows.table), []).append(weight)
            elif weight.requires_grad:
                weight.rows.check_optimizer()
        if not by_table:
            raise InvalidError(
                "the model has no writable table with an optimizer; torch.optim's optimizers step"
                " modules that make their own"
            )
        groups = [{"params": same, **_parameters(same[0])} for same in by_table.values()]
        super().__init__(groups, {"check_finite": check_finite})
        self._claim()

    def _claim(self) -> None:
        """Also puts state that has been loaded into the tables."""
        if "has_stepped" not in vars(self):
            self.has_stepped = False
            self.register_state_dict_post_hook(copy_keyed_state)
        for group in self.param_groups:
            first = group["params"][0]
            for name, value in {**_parameters(first), "check_finite": True}.items():
                group.setdefault(name, value)
            if parts := _spec.STATE_PARTS[first.rows.table._fields["optimizer"]]:
                bind(self.state[first], {part: part for part in parts}, first.rows, is_loaded=True)
            for weight in group["params"]:
                weight.claimed_by = weakref.ref(self)

    def group_of(self, weight: Weight) -> dict[str, Any]:
        return next(g for g in self.param_groups if any(each is weight for each in g["params"]))

    def would_take(self, weight: Weight, rule: str, parameters: dict[str, float]) -> bool:
        group = self.group_of(weight)
        own = {name: group[name] for name in _parameters(weight)}
        wanted = {**dict.fromkeys(own, 0), "grad_scale": 1, **parameters}
        return rule == weight.rows.table._fields["optimizer"] and own == wanted

    @uncompiled
    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        """Apply the gradients, and drop them. Each row takes one step, for their sum."""
        # PyTorch's wrapper takes as long as ten small tables. One of the global hooks is ours.
        is_watched = (
            len(_global_optimizer_pre_hooks) > 1
            or _global_optimizer_post_hooks
            or self._optimizer_step_pre_hooks
            or self._optimizer_step_post_hooks
            or torch._C._autograd._profiler_enabled()
        )
        return self._watched_step(closure) if is_watched else self._step(closure)

    step.hooked = True  # type: ignore[attr-defined]

    def _step(self, closure: Callable[[], float] | None = None) -> float | None:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        self.has_stepped = True
        weights = [
            weight
            for group in self.param_groups
            for weight in group["params"]
            if weight.gradient() or weight.held
        ]
        if weights:
            step_tables(weights, self._features_of)
        for weight in weights:
            weight.held, weight._gradient, weight._shown = (), None, None
        return loss

    _watched_step = torch.optim.Optimizer.profile_hook_step(_step)

    def _features_of(self, weights: list[Weight], _: Group | None) -> list[Any]:
        """A model may have hundreds of tables, mostly with the same options."""
        features, wanted, latest = [], set(map(id, weights)), None
        for group in self.param_groups:
            for weight in group["params"]:
                if id(weight) not in wanted:
                    continue
                rows = weight.rows
                if rows.may_be_blank:
                    rows.check_start()
                if (given := (rows.settings, rows.pick_settings(group))) != latest:
                    names, (*values, check_finite) = latest = given
                    options = options_of(names, tuple(map(float, values)), bool(check_finite))
                for gradient in weight.gradients():
                    for batch, place in gradient.pieces():
                        features.append((rows.table._handle, batch, place, options))
        return features

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients that no step has applied."""
        for group in self.param_groups:
            for weight in group["params"]:
                weight.held = ()
                weight.drop_gradient()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """It writes the state to the tables, which all ranks share."""
        saved = state_dict["param_groups"]
        if len(saved) != len(self.param_groups):
            raise InvalidError(f"the state is of {len(saved)} tables, not {len(self.param_groups)}")
        # A table may have another number of modules. PyTorch would round the state to their type.
        pairs = list(zip(saved, self.param_groups, strict=True))
        groups = [{**theirs, "params": [0] * len(own["params"])} for theirs, own in pairs]
        super().load_state_dict({"state": {}, "param_groups": groups})
        for theirs, own in pairs:
            states, number = state_dict["state"], theirs["params"][0]
            if state := {**states.get(number, {}), **strays_of(states, number)}:
                self.state[own["params"][0]] = state
        self._claim()

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Version 0.1 pickled the modules, and groups that stood for them.
        for group, modules in zip(state["param_groups"], state.pop("_users", ()), strict=False):
            group["params"] = [module.weight for module in modules]
        super().__setstate__(state)
        self._claim()


def _parameters(weight: Weight) -> dict[str, float]:
    parameters: dict[str, float] = weight.rows.table._fields["parameters"]
    return parameters
