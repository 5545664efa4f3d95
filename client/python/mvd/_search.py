"""The rows that are most like a query."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from . import _native
from ._arguments import code_of, whole_number
from ._arrays import FLOAT_TYPES, UINT64, Array, Ids, Shape, Values, strings_of, values_of
from ._errors import InvalidError
from ._table import Table

Metric: TypeAlias = Literal["dot", "cosine", "distance"]
METRICS: tuple[Metric, ...] = get_args(Metric)


def top_k(
    table: Table,
    queries: Values | None = None,
    k: int = 10,
    *,
    keys: Ids | None = None,
    metric: Metric = "dot",
    exclude: Ids | Sequence[Ids] | None = None,
) -> tuple[Array, Array]:
    """Return the scores of the k best rows for each query, and their ids or keys; best first.

    queries: a vector, or a matrix with a row for each. Or else:
    keys: one id or key, or a list. Each one's row is a query, and is left out of its result.
    metric: the largest "dot" products or "cosine"s, or the smallest Euclidean "distance"s.
    exclude: ids or keys to leave out; for several queries, a list of them for each.
    """
    if (queries is None) == (keys is None):
        raise TypeError("top_k takes either queries or keys=")
    if table.dtype not in FLOAT_TYPES:
        raise InvalidError(f"a search needs rows of floats, not {table!r}")
    vectors = named = None
    if queries is None:
        named = _listed(table, keys)
        each = named.shape
    else:
        vectors = values_of(queries, table.dtype)
        if vectors.ndim not in (1, 2):
            raise InvalidError(f"queries are a vector or a matrix, not of shape {vectors.shape}")
        each, vectors = vectors.shape[:-1], np.atleast_2d(vectors)
    query = code_of("metric", metric, METRICS), vectors, named, *_excluded(table, exclude, each)
    shape = (*each, whole_number("k", k))
    scores = np.empty(shape, table.dtype)
    matrix = scores.reshape(int(np.prod(each)), shape[-1])
    if table.key_type == "str":
        return scores, strings_of(_native.search(table._handle, query, matrix, None)).reshape(shape)
    ids = np.empty(shape, UINT64)
    _native.search(table._handle, query, matrix, ids)
    return scores, ids.view(table._key_dtype())


def _listed(table: Table, ids: Any) -> Array:
    rows = table._ids(list(ids) if isinstance(ids, set | frozenset | range) else ids)
    if not isinstance(rows, np.ndarray):
        raise TypeError("expected ids or keys, or a list of them")
    return rows


def _excluded(table: Table, given: Any, each: Shape) -> tuple[Array | None, Array | None]:
    if given is None:
        return None, None
    is_listed = hasattr(given, "__len__") and not isinstance(given, str)
    if each and (len(each) > 1 or not is_listed or len(given) != each[0]):
        raise InvalidError(f"exclude needs a list of ids for each of the {each[0]} queries")
    lists = [_listed(table, own).reshape(-1) for own in (given if each else [given])]
    if table.key_type == "int":  # so that signed and unsigned ones do not join as floats
        lists = [own.astype(np.int64) for own in lists]
    return np.concatenate(lists or [np.zeros(0, np.int64)]), np.cumsum([0, *map(len, lists)])
