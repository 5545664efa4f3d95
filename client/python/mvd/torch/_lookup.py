"""Pooled lookup as an autograd function, whose backward pass leaves a gradient for a later step."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .._arrays import Array
from .._pool import Pooling, pool
from .._table import Table


class Bags(NamedTuple):
    ids: Array
    offsets: Array
    pooling: Pooling
    weights: Array | None
    padding: int | None


class Gradient(NamedTuple):
    """Of bags that are summed and have no padding, so that those of any calls can be joined."""

    ids: Array
    offsets: Array
    weights: Array | None
    rows: Array


def _gradient_of(bags: Bags, rows: Array) -> Gradient:
    ids, offsets, pooling, weights, padding = bags
    if padding is not None:
        kept = ids != padding
        offsets = np.concatenate([[0], np.cumsum(kept)])[offsets]
        ids, weights = ids[kept], None if weights is None else weights[kept]
    if pooling == "mean":
        rows = rows / np.maximum(np.diff(offsets), 1).astype(rows.dtype)[:, None]
    else:
        rows = rows.copy()  # the caller's own tensor, perhaps, which may change before the step
    return Gradient(ids, offsets, weights, rows)


def joined(parts: Sequence[Gradient]) -> Gradient:
    if len(parts) == 1:
        return parts[0]
    sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
    weights = None
    if any(part.weights is not None for part in parts):
        weights = np.concatenate(
            [np.ones(len(p.ids), p.rows.dtype) if p.weights is None else p.weights for p in parts]
        )
    ids = np.concatenate([part.ids for part in parts])
    return Gradient(ids, np.cumsum(sizes), weights, np.concatenate([part.rows for part in parts]))


def pooled(table: Table, bags: Bags) -> torch.Tensor:
    ids, offsets, pooling, weights, padding = bags
    return torch.from_numpy(pool(table, ids, offsets, pooling, weights=weights, padding=padding))


class Lookup(torch.autograd.Function):
    """`anchor` stands for the weights: autograd runs no backward pass without such an input."""

    @staticmethod
    def forward(
        context: Any, anchor: torch.Tensor, table: Table, bags: Bags, pending: list[Gradient]
    ) -> torch.Tensor:
        context.bags, context.pending = bags, pending
        return pooled(table, bags)

    @staticmethod
    def backward(context: Any, rows: torch.Tensor) -> tuple[None, None, None, None]:
        context.pending.append(_gradient_of(context.bags, rows.numpy(force=True)))
        return None, None, None, None
