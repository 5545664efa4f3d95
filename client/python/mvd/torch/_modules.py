"""Embedding layers over tables."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from .._arguments import code_of
from .._arrays import INT64, Array, as_array, integers_of, values_of
from .._errors import InvalidError
from .._pool import POOLINGS, Pooling
from .._table import Table
from ._lookup import Bags, Gradient, Lookup, pooled


def _integers(tensor: Tensor, what: str) -> Array:
    """A copy, since the caller may reuse the tensor before the step."""
    if torch.jit.is_tracing():  # type: ignore[attr-defined, no-untyped-call]
        raise TypeError("a lookup cannot be traced: the trace would keep the example's rows")
    return integers_of(tensor.cpu(), what).astype(INT64)


class TableModule(torch.nn.Module):
    def __init__(self, table: Table, padding_idx: int | None) -> None:
        super().__init__()
        if not isinstance(table, Table):
            raise TypeError(f"expected an mvd.Table, from Session.ensure, not {table!r}")
        if table.kind == "array" or table.dtype.kind != "f":
            raise InvalidError(f"an embedding needs rows of floats, not {table!r}")
        self.table = table
        self.num_embeddings, self.embedding_dim = table.shape
        self.padding_idx = None if padding_idx is None else self._padding_of(padding_idx)
        # Not a Parameter, or the dense optimizer and DistributedDataParallel would take it up.
        self._anchor = torch.zeros((), requires_grad=self._can_train(), device="cpu")
        self._pending: list[Gradient] = []

    def _padding_of(self, given: int) -> int:
        padding = int(integers_of(given, "padding_idx").astype(INT64))
        if self.table.kind == "keyed":
            return padding
        if not -self.num_embeddings <= padding < self.num_embeddings:
            raise InvalidError(f"padding_idx {padding} is outside {self.table!r}")
        return padding % self.num_embeddings

    def _can_train(self) -> bool:
        return self.table.optimizer is not None and self.table.access == "write"

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freeze or thaw the table. The same call on a parent module does not reach it."""
        self._anchor.requires_grad_(requires_grad and self._can_train())
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drop the gradients that no step has applied. A parent's zero_grad does not reach it."""
        self._pending.clear()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_pending": []}  # or two copies would each apply them to one table

    def _pool(self, bags: Bags) -> Tensor:
        if not (self._anchor.requires_grad and torch.is_grad_enabled()):
            return pooled(self.table, bags)
        apply: Any = Lookup.apply
        rows: Tensor = apply(self._anchor, self.table, bags, self._pending)
        return rows

    def _rows(self, ids: Array) -> Tensor:
        return self._pool(Bags(ids, np.arange(len(ids) + 1), "sum", None, self.padding_idx))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self.table.kind == "keyed":
            keys = self.table.keys().view(INT64)
            destination[prefix + "keys"] = torch.from_numpy(keys)
            destination[prefix + "weight"] = torch.from_numpy(self.table.get(keys))
        else:
            destination[prefix + "weight"] = torch.from_numpy(self.table.get())

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Tensor],
        prefix: str,
        local_metadata: object,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        is_keyed = self.table.kind == "keyed"
        names = [prefix + "weight", *([prefix + "keys"] if is_keyed else [])]
        unexpected_keys += [
            key for key in state_dict if key.startswith(prefix) and key not in names
        ]
        if absent := [name for name in names if name not in state_dict]:
            missing_keys += absent
            return
        weight = state_dict[names[0]].detach().cpu()
        rows = len(state_dict[names[1]]) if is_keyed else self.num_embeddings
        if weight.shape != (rows, self.embedding_dim) or rows > self.num_embeddings:
            error_msgs.append(
                f"{names[0]} of shape {tuple(weight.shape)} is not for {self.table!r}"
            )
            return
        values = values_of(
            weight.float() if weight.element_size() < 4 else weight, self.table.dtype
        )
        if is_keyed:
            keys = _integers(state_dict[names[1]], "keys")
            self.table.erase(np.setdiff1d(self.table.keys().view(INT64), keys))
            self.table.set(keys, values)
        else:
            self.table.set(..., values)

    def extra_repr(self) -> str:
        padding = "" if self.padding_idx is None else f", padding_idx={self.padding_idx}"
        return f"{self.table!r}{padding}"


class Embedding(TableModule):
    """`torch.nn.Embedding` over a table. `TableOptimizer` trains it."""

    def __init__(self, table: Table, *, padding_idx: int | None = None) -> None:
        super().__init__(table, padding_idx)

    def forward(self, input: Tensor) -> Tensor:
        """Return a row for each id or key."""
        rows = self._rows(_integers(input, "ids").reshape(-1))
        return rows.view(*input.shape, self.embedding_dim).to(input.device)


class EmbeddingBag(TableModule):
    """`torch.nn.EmbeddingBag` over a table. `TableOptimizer` trains it."""

    def __init__(
        self,
        table: Table,
        *,
        mode: Pooling = "mean",
        padding_idx: int | None = None,
        include_last_offset: bool = False,
    ) -> None:
        super().__init__(table, padding_idx)
        self.mode = POOLINGS[code_of("mode", mode, POOLINGS)]
        self.include_last_offset = include_last_offset

    def forward(
        self, input: Tensor, offsets: Tensor | None = None, per_sample_weights: Tensor | None = None
    ) -> Tensor:
        """Return a row for each bag: each row of a 2-D `input`, or from each offset on."""
        ids, bounds = _integers(input, "ids").reshape(-1), self._bounds(input, offsets)
        factors = None
        if per_sample_weights is not None:
            if self.mode != "sum" or per_sample_weights.shape != input.shape:
                raise InvalidError("per_sample_weights need mode 'sum', and the shape of the input")
            factors = per_sample_weights.to("cpu", getattr(torch, self.table.dtype.name)).reshape(
                -1
            )
        if self.mode == "max" or (factors is not None and factors.requires_grad):
            return self._pool_in_torch(ids, bounds, factors).to(input.device)
        weights = None if factors is None else as_array(factors.resolve_neg()).copy()
        return self._pool(Bags(ids, bounds, self.mode, weights, self.padding_idx)).to(input.device)

    def _bounds(self, input: Tensor, offsets: Tensor | None) -> Array:
        if input.dim() == 2 and offsets is None:
            return np.arange(input.shape[0] + 1) * input.shape[1]
        if input.dim() != 1 or offsets is None or offsets.dim() != 1:
            raise InvalidError("expected a 2-D input, or a 1-D input with 1-D offsets")
        starts = _integers(offsets, "offsets")
        return starts if self.include_last_offset else np.append(starts, len(input))

    def _pool_in_torch(self, ids: Array, bounds: Array, factors: Tensor | None) -> Tensor:
        """For backward passes that need the rows themselves."""
        if list(bounds[:1]) != [0] or bounds[-1] != len(ids) or (np.diff(bounds) < 0).any():
            raise InvalidError("offsets must rise from 0 to the number of ids")
        rows = self._rows(ids)
        places = np.arange(len(ids))
        padding = None
        if self.padding_idx is not None and (is_padding := ids == self.padding_idx).any():
            places[is_padding] = padding = int(is_padding.argmax())
        return torch.nn.functional.embedding_bag(
            torch.from_numpy(places),
            rows,
            torch.from_numpy(bounds),
            mode=self.mode,
            per_sample_weights=factors,
            include_last_offset=True,
            padding_idx=padding,
        )

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, mode={self.mode!r}"
