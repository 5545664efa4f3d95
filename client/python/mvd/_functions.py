"""Functions that run where a table's rows are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arguments import whole_number
from ._arrays import (
    FLOAT64,
    UINT64,
    Array,
    Ids,
    Out,
    ReadyIds,
    Shape,
    Values,
    as_array,
    fill,
    ids_of,
    shape_of,
    values_of,
)
from ._errors import InvalidError
from ._table import Table


@dataclass(frozen=True)
class Rows:
    """As an argument of `update_rows`: other rows of the same table."""

    ids: Ids


def reduce_rows(table: Table, function: str, ids: Ids = ..., others: Ids | None = None) -> float:
    """Return "sum", "asum", "nrm2", "max", "min", "amax", "amin" or "nnz" of the rows together.

    "dot" and "equal" pair them with as many `others`.
    """
    rows = table._select(ids)[0] if others is not None and others is not ... else table._ids(ids)
    paired = None if others is None else _paired_with(rows, table, others)
    return _native.reduce_rows(table._handle, function, rows, paired)


def reduce_each_row(
    table: Table,
    function: str,
    ids: Ids = ...,
    others: Ids | None = None,
    *,
    out: Out | None = None,
) -> Out:
    """Return what `reduce_rows` would for each row, as float64."""
    rows, _ = table._select(ids)
    paired = None if others is None else _paired_with(rows, table, others)

    def compute(into: Array) -> None:
        _native.reduce_each_row(table._handle, function, rows, paired, into)

    return fill(out, shape_of(rows, table.shape[0]), FLOAT64, compute, rows, paired)


def get_columns(table: Table, ids: Ids, columns: Ids, *, out: Out | None = None) -> Out:
    """Return just these columns of the rows."""
    rows, _ = table._select(ids)
    chosen = ids_of(columns, _width(table), "columns")
    shape = shape_of(rows, table.shape[0]) + shape_of(chosen, _width(table))

    def compute(into: Array) -> None:
        _native.get_columns(table._handle, rows, chosen, into)

    return fill(out, shape, table.dtype, compute, rows, chosen)


def update_rows(
    table: Table,
    function: str,
    ids: Ids,
    *arguments: Values | Rows,
    columns: Ids = ...,
    seed: int = 0,
) -> None:
    """Set each element of the rows to function(*arguments), and lose no concurrent update.

    An argument is a number, values for the elements, or `Rows`. With one too few, the rows
    themselves are the first: `update_rows(table, "mul", ..., 0.5)` halves the table.
    """
    chosen = ids_of(columns, _width(table), "columns")
    is_paired = any(isinstance(each, Rows) and each.ids is not ... for each in arguments)
    rows = table._select(ids)[0] if is_paired else table._ids(ids)
    shape: Shape | None = None
    if function != "diag" and any(_has_elements(argument) for argument in arguments):
        rows, shape = table._select(ids)
        if columns is not ...:
            shape = shape_of(rows, table.shape[0]) + shape_of(chosen, _width(table))
    ready = [_argument_of(table, rows, argument, shape) for argument in arguments]
    _native.update_rows(
        table._handle, function, rows, ready, chosen, whole_number("seed", seed, 64)
    )


def transform_rows(table: Table, ids: Ids, change: Callable[[Any, int, Array], object]) -> None:
    """Call `change(id, first_column, row)` for each row, which it changes in place.

    The row is locked meanwhile, so the function must be brief and must not call mvd. A row over
    64 KiB comes in parts. If it raises, that row is unchanged and the earlier ones stay changed.
    """

    rows = table._ids(ids)
    is_signed = (table._key_dtype() if rows is ... else getattr(rows, "dtype", UINT64)).kind == "i"

    def checked(id: Any, first_column: int, row: Array) -> None:
        returned = change(id - (id >> 63 << 64) if is_signed else id, first_column, row)
        if returned is not None and returned is not row:
            raise TypeError("the function must change the row in place, as with row[:] = ...")

    _native.transform_rows(table._handle, rows, checked)


def _paired_with(rows: ReadyIds, table: Table, others: Ids) -> ReadyIds:
    """All keys go in the order of `Table.keys`, where libmvd would take negative ones last."""
    return table._ids(others) if rows is ... else table._select(others)[0]


def _width(table: Table) -> int:
    return 1 if table.kind == "array" else table.shape[1]


def _has_elements(argument: Values | Rows) -> bool:
    return not isinstance(argument, Rows) and as_array(argument).ndim > 0


def _argument_of(
    table: Table, rows: ReadyIds, argument: Values | Rows, shape: Shape | None
) -> object:
    if isinstance(argument, Rows):
        return (_paired_with(rows, table, argument.ids),)
    if _has_elements(argument):
        return values_of(argument, table.dtype, shape)
    number = float(values_of(argument, FLOAT64))
    if table.dtype.kind == "i" and abs(number) >= 1 << 53:
        raise InvalidError(f"{argument!r} is too large for a number; pass it in a list")
    return number
