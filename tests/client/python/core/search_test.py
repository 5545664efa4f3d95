"""top_k by each metric, for keys, and with exclusions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

import mvd

KEYS = {"int": np.arange(300) * -7, "str": np.array([f"é{n}" for n in range(300)], object)}


@pytest.mark.parametrize("key_type", KEYS)
@pytest.mark.parametrize("metric", ["cosine", "distance"])
def test_neighbours_of_keys_agree_with_scipy(session, key_type, metric):
    keys, rows = KEYS[key_type], np.random.default_rng(0).standard_normal((300, 9), "f4")
    table = session.ensure("t", None, 9, kind="keyed", key_type=key_type)
    table.set(keys, rows)
    apart = cdist(rows[:5], rows, {"distance": "euclidean"}.get(metric, metric))
    order = apart.argsort()
    exclude = [keys[order[query, 1 : 1 + query]] for query in range(5)]
    scores, found = mvd.top_k(table, keys=keys[:5], k=4, metric=metric, exclude=exclude)
    for query in range(5):
        wanted = order[query, 1 + query : 5 + query]
        assert found[query].tolist() == keys[wanted].tolist()
        gaps = apart[query, wanted]
        assert_allclose(scores[query], 1 - gaps if metric == "cosine" else gaps, 1e-5)
    alone = mvd.top_k(table, keys=keys[2], k=4, metric=metric, exclude=set(exclude[2]))[1]
    assert alone.tolist() == found[2].tolist()


def test_bad_queries_are_named(session):
    table = session.ensure("t", 5, 2)
    assert mvd.top_k(table, keys=1, k=2, exclude=0)[1].tolist() == [2, 3]
    assert mvd.top_k(table, np.zeros((0, 2)), 3)[1].shape == (0, 3)
    with pytest.raises(TypeError, match="either"):
        mvd.top_k(table, [1, 2], keys=1)
    with pytest.raises(mvd.InvalidError, match="cosine"):
        mvd.top_k(table, [1, 2], 1, metric="angle")
    with pytest.raises(mvd.InvalidError, match="each of the 2"):
        mvd.top_k(table, keys=[1, 2], k=1, exclude=[[3]])
    with pytest.raises(mvd.Error, match="7"):
        mvd.top_k(table, keys=7, k=1)
    with pytest.raises(mvd.InvalidError, match="fewer than the 5"):
        mvd.top_k(table, keys=1, k=5)
