"""Pooled lookup."""

from typing import Literal, NamedTuple, TypeAlias, get_args

from . import _native
from ._arguments import code_of
from ._arrays import INT64, Array, Buffer, Out, Shape, Values, fill, integers_of, ready, values_of
from ._errors import InvalidError
from ._spec import step_options
from ._table import Table

Pooling: TypeAlias = Literal["sum", "mean", "max"]
POOLINGS: tuple[Pooling, ...] = get_args(Pooling)


class _Bags(NamedTuple):
    ids: Array
    offsets: Array
    pooling: int
    weights: Array | None
    padding: int | None
    winners: Array | None = None

    def pooled_shape(self, table: Table) -> Shape:
        return (max(len(self.offsets) - 1, 0), *table.shape[1:])


def _bags_of(
    table: Table,
    ids: Values,
    offsets: Values,
    pooling: Pooling,
    weights: Values | None,
    padding: int | None,
) -> _Bags:
    members, bounds = integers_of(ids), integers_of(offsets, "offsets")
    if members.ndim != 1 or bounds.ndim != 1:
        raise InvalidError(f"ids and offsets must be flat, not {members.shape} and {bounds.shape}")
    return _Bags(
        members,
        bounds,
        code_of("pooling", pooling, POOLINGS),
        None if weights is None else values_of(weights, table.dtype, members.shape),
        None if padding is None else int(integers_of(padding, "padding").astype(INT64)),
    )


def pool(
    table: Table,
    ids: Values,
    offsets: Values,
    pooling: Pooling = "sum",
    *,
    weights: Values | None = None,
    padding: int | None = None,
    winners: Buffer | None = None,
    out: Out | None = None,
) -> Out:
    """Return one row for each bag. Bag b has `ids[offsets[b]:offsets[b + 1]]`.

    weights: for "sum", a factor for each id.
    padding: an id that is skipped, and need not be a row.
    winners: for "max", an int64 array of the result's shape, to be filled for `pool_step`.
    """
    bags = _bags_of(table, ids, offsets, pooling, weights, padding)
    shape = bags.pooled_shape(table)

    def compute(into: Array) -> None:
        if winners is None:
            _native.pool(table._handle, bags, into)
            return

        def with_winners(places: Array) -> None:
            _native.pool(table._handle, bags._replace(winners=places), into)

        fill(winners, shape, INT64, with_winners, into, *bags)

    return fill(out, shape, table.dtype, compute, *bags)


def pool_step(
    table: Table,
    ids: Values,
    offsets: Values,
    gradients: Values,
    pooling: Pooling = "sum",
    *,
    weights: Values | None = None,
    padding: int | None = None,
    winners: Values | None = None,
    merge: bool = True,
    check_finite: bool = True,
    worker: int | None = None,
    **parameters: float,
) -> None:
    """The backward pass of `pool` and `Table.step` in one, with a gradient for each bag."""
    bags = _bags_of(table, ids, offsets, pooling, weights, padding)
    if winners is not None:
        bags = bags._replace(winners=ready(integers_of(winners, "winners"), INT64))
    rows = values_of(gradients, table.dtype, bags.pooled_shape(table))
    options = step_options(merge, check_finite, worker, parameters)
    _native.pool_step(table._handle, bags, rows, options)
