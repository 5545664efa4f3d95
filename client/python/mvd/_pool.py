"""Pooled lookup."""

import contextlib
from collections.abc import Sequence
from itertools import accumulate
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

from . import _native
from ._arguments import code_of, seconds_of
from ._arrays import (
    INT64,
    Array,
    Buffer,
    Out,
    Shape,
    Values,
    fill,
    integers_of,
    ready,
    strings_of,
    values_of,
)
from ._errors import Error, InvalidError
from ._group import Group
from ._spec import step_options
from ._table import Table

Pooling: TypeAlias = Literal["sum", "mean", "max"]
POOLINGS: tuple[Pooling, ...] = get_args(Pooling)


class _Bags(NamedTuple):
    ids: Array
    offsets: Array
    pooling: int
    weights: Array | None
    padding: int | str | None
    winners: Array | None = None

    def pooled_shape(self, table: Table) -> Shape:
        return (max(len(self.offsets) - 1, 0), *table.shape[1:])


def padding_of(given: int | str | None, what: str) -> int | str | None:
    if given is None or isinstance(given, str):
        return given
    return int(integers_of(given, what).astype(INT64))


def _bags_of(
    table: Table,
    ids: Values,
    offsets: Values,
    pooling: Pooling,
    weights: Values | None,
    padding: int | str | None,
) -> _Bags:
    members = strings_of(ids) if table.key_type == "str" else integers_of(ids)
    bounds = integers_of(offsets, "offsets")
    if members.ndim != 1 or bounds.ndim != 1:
        raise InvalidError(f"ids and offsets must be flat, not {members.shape} and {bounds.shape}")
    return _Bags(
        members,
        bounds,
        code_of("pooling", pooling, POOLINGS),
        None if weights is None else values_of(weights, table.dtype, members.shape),
        padding_of(padding, "padding"),
    )


class _Features:
    """The bags of several tables: those of one after those of another, and as many for each."""

    def __init__(self, tables: Sequence[Table], bags: _Bags) -> None:
        ids, offsets = bags.ids, ready(bags.offsets, INT64)
        if bags.winners is not None:
            raise InvalidError("winners are for one table, and no group")
        check_feature_offsets(offsets, len(ids), len(tables))
        self._tables, self._bags, self._offsets = tables, bags, offsets
        self._columns = [0, *accumulate(table._fields["cols"] for table in tables)]
        self.shape = (len(offsets) - 1) // len(tables), self._columns[-1]

    def over(self, matrix: Array, options: _native.StepOptions | None = None) -> list[Any]:
        bags = self._bags
        batch = bags.ids, self._offsets, bags.weights, matrix
        return [
            (table._handle, batch, (at, self._columns[at], bags.pooling, bags.padding), options)
            for at, table in enumerate(self._tables)
        ]


def check_feature_offsets(offsets: Array, ids: int, features: int) -> None:
    if len(offsets) % features != 1 % features or not len(offsets):
        raise InvalidError(f"{len(offsets)} offsets are not {features} features x bags + 1")
    if offsets[0] != 0 or offsets[-1] != ids:
        raise InvalidError(f"the offsets must begin with 0 and end at the number of ids, {ids}")


def _listed(tables: Table | Sequence[Table]) -> list[Table]:
    listed = [tables] if isinstance(tables, Table) else list(tables)
    if not listed or not all(isinstance(table, Table) for table in listed):
        raise TypeError("expected a table, or a list of one or more")
    return listed


def pool(
    table: Table | Sequence[Table],
    ids: Values,
    offsets: Values,
    pooling: Pooling = "sum",
    *,
    weights: Values | None = None,
    padding: int | str | None = None,
    winners: Buffer | None = None,
    out: Out | None = None,
) -> Out:
    """Return one row for each bag. Bag b has `ids[offsets[b]:offsets[b + 1]]`.

    table: or a list of them, which each take as many of the bags, in turn. Their rows lie side by
        side in the result.
    weights: for "sum", a factor for each id.
    padding: an id that is skipped, and need not be a row.
    winners: for "max", an int64 array of the result's shape, to be filled for `pool_step`.
    """
    tables = _listed(table)
    bags = _bags_of(tables[0], ids, offsets, pooling, weights, padding)
    if not isinstance(table, Table):
        if winners is not None:
            raise InvalidError("winners are for one table")
        features = _Features(tables, bags)

        def of_all(into: Array) -> None:
            _native.pool_features(features.over(into))

        return fill(out, features.shape, tables[0].dtype, of_all, *bags)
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
    table: Table | Sequence[Table],
    ids: Values,
    offsets: Values,
    gradients: Values,
    pooling: Pooling = "sum",
    *,
    weights: Values | None = None,
    padding: int | str | None = None,
    winners: Values | None = None,
    merge: bool = True,
    check_finite: bool = True,
    worker: int | None = None,
    group: Group | None = None,
    timeout: float | None = None,
    **parameters: float,
) -> None:
    """The backward pass of `pool` and `Table.step` in one, with a gradient for each bag.

    Of a list of tables, all are stepped or none. With `group` it is a collective: one step, for the
    mean of the ranks' gradients.
    """
    try:
        tables = _listed(table)
        bags = _bags_of(tables[0], ids, offsets, pooling, weights, padding)
        if winners is not None:
            bags = bags._replace(winners=ready(integers_of(winners, "winners"), INT64))
        options = step_options(merge, check_finite, worker, parameters)
        shape = bags.pooled_shape(table) if isinstance(table, Table) else None
        features = None if shape and group is None else _Features(tables, bags)
        rows = values_of(gradients, tables[0].dtype, shape if features is None else features.shape)
    except (TypeError, ValueError, OverflowError):
        if group is not None:
            decline_step(group, seconds_of(timeout))
        raise
    if features is None:
        _native.pool_step(tables[0]._handle, bags, rows, options)
        return
    listed = features.over(rows.reshape(features.shape), options)
    if group is None:
        _native.step_features(listed)
    else:
        _native.group_step(group._handle, listed, 0, seconds_of(timeout))


def decline_step(group: Group, seconds: float) -> None:
    """Take the place of a step that this rank cannot make, so that it fails on the others too."""
    with contextlib.suppress(Error):
        _native.group_step(group._handle, None, 0, seconds)
