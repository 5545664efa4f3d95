"""Products of dense matrices, sparse matrices and tables."""

from typing import Any, Protocol, TypeAlias

import numpy as np

from . import _native
from ._arguments import whole_number
from ._arrays import Array, Out, Type, Values, as_array, fill, values_of
from ._errors import InvalidError
from ._sparse import Sparse, float_type, is_scipy
from ._spec import step_options
from ._table import Table


class SciPyMatrix(Protocol):
    def tocsr(self) -> Any: ...


Operand: TypeAlias = Sparse | Table | SciPyMatrix | Values
_Matrix: TypeAlias = Sparse | Table | Array


def _matrix_of(operand: Operand) -> _Matrix:
    if isinstance(operand, Sparse | Table):
        return operand
    return Sparse(operand) if is_scipy(operand) else as_array(operand)


def _handle_of(matrix: _Matrix, dtype: Type) -> object:
    if isinstance(matrix, Table):
        return matrix._handle
    if isinstance(matrix, Sparse):
        return (matrix if matrix.dtype == dtype else Sparse(matrix, dtype=dtype))._handle
    return values_of(matrix, dtype)


def _as_column(matrix: _Matrix) -> _Matrix:
    return matrix[:, None] if isinstance(matrix, np.ndarray) and matrix.ndim == 1 else matrix


def _product_type(a: _Matrix, b: _Matrix) -> Type:
    """That of the operand which would cost the most to convert."""
    for kind in (Table, Sparse):
        for matrix in (a, b):
            if isinstance(matrix, kind):
                return matrix.dtype
    return float_type(np.result_type(a.dtype, b.dtype))


def multiply(
    a: Operand, b: Operand, *, out: Out | None = None, alpha: float = 1, threads: int | None = None
) -> Out:
    """Return alpha a b. One operand is dense; or `a` is sparse and `b` a table.

    Then column j of `a` goes with the row, or key, j. A vector is taken as `@` takes it. The
    result has the type of a table among the operands, else of a sparse matrix.
    """
    left, right = _matrix_of(a), _matrix_of(b)
    if not {len(left.shape), len(right.shape)} <= {1, 2}:
        raise InvalidError(f"cannot multiply the shapes {left.shape} and {right.shape}")
    shape, dtype = left.shape[:-1] + right.shape[1:], _product_type(left, right)
    if isinstance(left, np.ndarray):
        left = np.atleast_2d(left)
    whole = left.shape[0], right.shape[1] if len(right.shape) == 2 else 1
    first, second = _handle_of(left, dtype), _handle_of(_as_column(right), dtype)
    most = whole_number("threads", threads or 0, 32)

    def compute(into: Array) -> None:
        _native.multiply(float(alpha), first, second, 0.0, into.reshape(whole), most)

    return fill(out, shape, dtype, compute, first, second)


def _factors(table: Table, a: Operand, b: Values) -> tuple[object, object]:
    return _handle_of(_matrix_of(a), table.dtype), _handle_of(_as_column(as_array(b)), table.dtype)


def add_product(table: Table, a: Sparse | SciPyMatrix, b: Values, *, alpha: float = 1) -> None:
    """Add alpha a b to just those rows for which `a` has an entry. For a batch x, `a` is x.T."""
    _native.add_product(table._handle, float(alpha), *_factors(table, a, b))


def step_product(
    table: Table,
    a: Sparse | SciPyMatrix,
    b: Values,
    *,
    check_finite: bool = True,
    worker: int | None = None,
    **parameters: float,
) -> None:
    """`Table.step` with the gradient a b, on just those rows for which `a` has an entry."""
    options = step_options(True, check_finite, worker, parameters)
    _native.step_product(table._handle, *_factors(table, a, b), options)
