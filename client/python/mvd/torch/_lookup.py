"""A lookup in any number of tables: one node to autograd, and one operator to torch.compile."""

import itertools
import weakref
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .. import _native
from .._arrays import INT64, Array, stored_code
from .._errors import InvalidError, StaleError
from .._pool import check_feature_offsets
from ._gradient import SUM, Batch, by_id, sparse
from ._memory import kept_ids, kept_integers, kept_values
from ._plan import Plan, plan_of
from ._rows import store
from ._weight import Weight

_FLOAT64 = stored_code(torch.float64)


@lru_cache(maxsize=16)
def even_offsets(count: int, size: int) -> Array:
    """Of so many bags of one size. Do not write to them."""
    return np.arange(count + 1, dtype=INT64) * size


class Call:
    """Of the module's bags, or its members'. With no offsets, of a row for each id."""

    _factors: Array | None = None
    _scales: Tensor | None = None  # of the rows that are read
    _by_frequency = False

    def __init__(
        self,
        module: Any,
        plan: Plan,
        ids: Tensor,
        offsets: Tensor | Array | None,
        factors: Tensor | None,
    ) -> None:
        if torch._C._is_tracing():
            raise TypeError("a lookup cannot be traced: the trace would keep the example's rows")
        self.weights, self._width, self._given_factors = plan.weights, plan.width, factors
        self._places = self._read_places = plan.places
        self._ids = kept_ids(ids)
        if offsets is None:
            self._prepare_rows(module)
        elif isinstance(offsets, np.ndarray):
            self._offsets = offsets
        else:
            self._offsets = kept_integers(offsets, "offsets")
            check_feature_offsets(self._offsets, len(self._ids), len(self.weights))

    def _prepare_rows(self, module: Any) -> None:
        self._offsets, self._by_frequency = np.arange(len(self._ids) + 1), module.scale_grad_by_freq
        self._places = [(0, 0, SUM, module.padding_idx)]
        # The padding's row is read as any other, but a key need not have one.
        self._read_places = self._places if self.weights[0].rows.is_keyed else [(0, 0, SUM, None)]

    def limit_norms(self, most: float, order: float, may_train: bool) -> None:
        """A key with no row gets one only if a step is about to give it one anyway."""
        weight, (ids, places) = self.weights[0], np.unique(self._ids, return_inverse=True)
        rows = weight.rows
        values = rows.read(None, ids)
        norms = values.norm(order, 1, keepdim=True)
        scales = torch.where(norms > most, most / (norms + 1e-7), 1)
        stored = (norms > most).view(-1).numpy()
        if rows.is_keyed and (rows.table.admit_after or not (may_train and weight.requires_grad)):
            is_there = rows.use(lambda table: table.find(ids)[1])
            self._scales = scales.masked_fill(torch.from_numpy(is_there)[:, None], 1)[places]
            stored &= is_there
        if stored.any():
            rows.use(lambda table: store(table, None, ids[stored], (values * scales)[stored]))

    def read(self) -> Tensor:
        while True:
            try:
                return self._read()
            except StaleError:
                if not any([weight.rows.follow() for weight in self.weights]):
                    raise

    def _read(self) -> Tensor:
        tables = [weight.rows.table for weight in self.weights]
        dtype = torch.float64 if tables[0]._fields["type"] == _FLOAT64 else torch.float32
        if self._given_factors is not None:
            self._factors = kept_values(self._given_factors.to("cpu", dtype)).reshape(-1)
        count = (len(self._offsets) - 1) // len(tables)
        out = torch.empty(count, self._width, dtype=dtype, device="cpu")
        batch = self._ids, self._offsets, self._factors, out if count else out.numpy()
        _native.pool_features(
            [(t._handle, batch, at, None) for t, at in zip(tables, self._read_places, strict=True)]
        )
        for weight in self.weights:
            if weight.rows.is_led:
                weight.rows.check_read()
        return out if self._scales is None else out.mul_(self._scales)

    def batch_of(self, matrix: Array) -> Batch:
        factors = self._factors
        if self._by_frequency:
            _, places, counts = np.unique(self._ids, return_inverse=True, return_counts=True)
            factors = (1 / counts[places]).astype(matrix.dtype)
        return Batch(self._ids, self._offsets, factors, matrix)

    def backward(self, matrix: Tensor, needs: Sequence[bool]) -> list[Tensor | None]:
        """Leaves the gradients with the weights, unless autograd or a hook must be given them."""
        batch = self.batch_of(kept_values(matrix))
        is_usual = torch.autograd._is_checkpoint_valid() and not torch.is_grad_enabled()  # type: ignore[no-untyped-call]
        given: list[Tensor | None] = [None] * len(self.weights)
        for weight, place, is_needed in zip(self.weights, self._places, needs, strict=True):
            if not (is_needed and weight.rows.can_train):
                continue
            if is_usual and not (weight._backward_hooks or weight._post_accumulate_grad_hooks):
                weight.note((batch, place))
                continue
            if weight.rows.is_keyed:
                raise InvalidError(
                    "a keyed table's gradient is no tensor, so it cannot be given to a hook, to"
                    " autograd.grad or to a backward pass with inputs= or create_graph="
                )
            ids, values = by_id((batch, place), matrix, weight.rows.cols)
            given[place[0]] = sparse(
                torch.from_numpy(ids), values.to(weight.dtype), weight.rows.count
            )
        return given


class _Lookup(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: Call, *weights: Weight) -> Tensor:
        context.call = call
        return call.read()

    @staticmethod
    def backward(context: Any, matrix: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.call.backward(matrix, context.needs_input_grad[1:])


def _call_of(
    module: Any, plan: Plan, ids: Tensor, offsets: Any, factors: Tensor | None, may_train: bool
) -> Call:
    call = Call(module, plan, ids, offsets, factors)
    if offsets is None and module.max_norm is not None:
        call.limit_norms(module.max_norm, module.norm_type, may_train)
    return call


def look_up(
    module: Any,
    weight: Tensor,
    ids: Tensor,
    offsets: Tensor | None = None,
    factors: Tensor | None = None,
) -> Tensor:
    """A matrix of the type of `weight`, on the device of the ids."""
    if torch.compiler.is_compiling():
        if torch.compiler.is_exporting():
            raise TypeError("a lookup cannot be exported: the program would have no table")
        members = module._members()
        count = ids.numel() if offsets is None else (offsets.numel() - 1) // len(members)
        width = sum([member.embedding_dim for member in members])
        trains = any([member.weight.requires_grad for member in members])
        anchor = module._anchor if trains else module._anchor.detach()
        traced: Tensor = _pool(anchor, ids, offsets, factors, count, width, weight.dtype)
        return traced
    return look_up_by(plan_of(module), module, ids, offsets, factors)


def look_up_by(
    plan: Plan, module: Any, ids: Tensor, offsets: Any, factors: Tensor | None = None
) -> Tensor:
    """The same where nothing is being compiled, with the module's present plan.

    The offsets may also be even_offsets().
    """
    may_train = torch.is_grad_enabled()
    call = _call_of(module, plan, ids, offsets, factors, may_train)
    for weight in plan.weights if may_train else ():
        if weight.rows.can_train and weight.requires_grad:
            out: Tensor = _Lookup.apply(call, *plan.weights)
            break
    else:
        out = call.read()
    return out if ids.is_cpu and out.dtype is plan.dtype else out.to(ids.device, plan.dtype)


_modules: weakref.WeakValueDictionary[int, torch.nn.Module] = weakref.WeakValueDictionary()
_numbers = itertools.count()


def anchor_for(module: torch.nn.Module) -> Tensor:
    """Stands for the module's weights in a compiled graph: its value finds the module, and its
    gradient keeps the backward operator from being dropped."""
    _modules[number := next(_numbers)] = module
    with torch.inference_mode(False):
        return torch.tensor(float(number), dtype=torch.float64, device="cpu", requires_grad=True)


@torch.library.custom_op("mvd::pool", mutates_args=())
def _pool(
    anchor: Tensor,
    ids: Tensor,
    offsets: Tensor | None,
    factors: Tensor | None,
    count: int,
    width: int,
    dtype: torch.dtype,
) -> Tensor:
    module = _modules[int(anchor)]
    call = _call_of(module, plan_of(module), ids, offsets, factors, module.training)
    return call.read().to(ids.device, dtype)


@torch.library.custom_op("mvd::pool_backward", mutates_args=())
def _pool_backward(
    anchor: Tensor, ids: Tensor, offsets: Tensor | None, factors: Tensor | None, matrix: Tensor
) -> Tensor:
    module = _modules[int(anchor)]
    call = Call(module, plan_of(module), ids, offsets, None)
    trained = [weight.requires_grad and weight.rows.can_train for weight in call.weights]
    for weight in call.weights:
        if weight._backward_hooks or weight._post_accumulate_grad_hooks:
            raise InvalidError("a compiled lookup cannot run the hooks of a table's weight")
    if not torch.autograd._is_checkpoint_valid():  # type: ignore[no-untyped-call]
        raise InvalidError("a compiled lookup needs a plain backward(), with no inputs=")
    dtype = getattr(torch, call.weights[0].rows.table.dtype.name)
    if factors is not None:
        call._factors = kept_values(factors.to("cpu", dtype), may_share=False).reshape(-1)
    # Compiled code uses its buffers again with no word to their storage.
    batch = call.batch_of(kept_values(matrix.to("cpu", dtype), may_share=False))
    for weight, place in itertools.compress(zip(call.weights, call._places, strict=True), trained):
        weight.note((batch, place))
    return torch.zeros_like(anchor)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:4])


def _backward(context: Any, matrix: Tensor) -> tuple[Tensor | None, ...]:
    return _pool_backward(*context.saved_tensors, matrix), *[None] * 6


_pool.register_fake(lambda _, ids, *rest: ids.new_empty(rest[2:4], dtype=rest[4]))
_pool.register_autograd(_backward, setup_context=_save)
_pool_backward.register_fake(lambda anchor, *_: torch.empty_like(anchor))
