"""The step of a model's tables."""

from collections.abc import Callable
from typing import Any

import torch

from .._errors import InvalidError
from .._pool import pool_step
from ._lookup import joined
from ._modules import TableModule


class TableOptimizer(torch.optim.Optimizer):
    """Steps each table in `model` with its own optimizer, for all backward passes since the last.

    A table has a parameter group with its optimizer's parameters, so schedulers work. With
    `check_finite`, a gradient that is not finite, or whose square overflows, refuses the table's
    step. The gradients then stay until `zero_grad`.
    """

    def __init__(self, model: torch.nn.Module, *, check_finite: bool = True) -> None:
        if not isinstance(model, torch.nn.Module):
            raise TypeError("TableOptimizer takes the model itself, and not its parameters()")
        by_table: dict[object, list[TableModule]] = {}
        for module in model.modules():
            if isinstance(module, TableModule) and module._can_train():
                table = module.table._origin[:2], module.table.name
                by_table.setdefault(table, []).append(module)
        if not by_table:
            raise InvalidError("the model has no writable table with an optimizer")
        self._users = list(by_table.values())
        groups = [{"params": [users[0]._anchor], **_parameters(users[0])} for users in self._users]
        super().__init__(groups, {"check_finite": check_finite})

    def step(self, closure: Callable[[], float] | None = None) -> float | None:  # type: ignore[override]
        """Apply the gradients, and drop them. Each row takes one step, for their sum."""
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        for users, group in zip(self._users, self.param_groups, strict=True):
            if parts := [part for module in users for part in module._pending]:
                ids, offsets, weights, rows = joined(parts)
                options = {name: group[name] for name in (*_parameters(users[0]), "check_finite")}
                pool_step(users[0].table, ids, offsets, rows, weights=weights, **options)
                _drop_gradients(users)
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients that no step has applied."""
        for users in self._users:
            _drop_gradients(users)

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "_users": self._users}


def _parameters(module: TableModule) -> dict[str, float]:
    parameters: dict[str, float] = module.table._fields["parameters"]
    return parameters


def _drop_gradients(users: list[TableModule]) -> None:
    for module in users:
        module.zero_grad()
