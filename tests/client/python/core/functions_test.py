import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import output, python, ranks

import mvd


@pytest.fixture
def table(session):
    return session.ensure("w", 20, 5, init=mvd.Normal(0, 1, seed=3), optimizer="sgd")


def test_reductions_agree_with_numpy(table):
    w = table.get().astype(float)
    assert mvd.reduce_rows(table, "nrm2") == pytest.approx(np.linalg.norm(w))
    assert mvd.reduce_rows(table, "dot", [1, 2], slice(3, 5)) == pytest.approx(
        np.sum(w[1:3] * w[3:5])
    )
    assert_allclose(mvd.reduce_each_row(table, "max", [[4], [2]]), w[[[4], [2]]].max(-1))
    assert_allclose(mvd.reduce_each_row(table, "dot", ..., ...), (w * w).sum(1))
    assert_array_equal(mvd.get_columns(table, [3, 1], [4, 0]), w[[3, 1]][:, [4, 0]])
    assert_array_equal(mvd.get_columns(table, ..., -1 % 5), w[:, 4])


def test_updates_agree_with_numpy(table):
    w = table.get()
    mvd.update_rows(table, "mul", ..., 0.5)
    w *= 0.5
    mvd.update_rows(table, "add", 2, mvd.Rows(0), mvd.Rows(1))
    w[2] = w[0] + w[1]
    mvd.update_rows(table, "add", [3, 4], [10, 20], columns=[4, 0])
    w[3:5, [4, 0]] += [10, 20]
    mvd.update_rows(table, "max", slice(10, None), np.arange(5))
    w[10:] = np.maximum(w[10:], np.arange(5))
    mvd.update_rows(table, "diag", range(2), [8, 9])
    w[[0, 1], [0, 1]] = 8, 9
    assert_allclose(table, w)


def test_a_function_changes_rows_until_it_raises(table):
    def change(id, first_column, row):
        row[:] = id
        if id == 6:
            raise KeyError("mine")

    before = table.get()
    with pytest.raises(KeyError, match="mine"):
        mvd.transform_rows(table, [5, 6, 7], change)
    with pytest.raises(TypeError, match="in place"):
        mvd.transform_rows(table, 1, lambda id, first, row: row * 2)
    with pytest.raises(RuntimeError, match="inside another"):
        mvd.transform_rows(table, 1, lambda id, first, row: table.add(1, 1))
    before[5] = 5
    assert_array_equal(table, before)
    table.add([1, 6], 1)  # no lock was left behind


@pytest.mark.parametrize("pooling", ["sum", "mean", "max"])
def test_pooling_and_its_step_agree_with_loops(table, pooling):
    ids, offsets = [3, -1, 7, 3, 9, -1], [0, 3, 3, 5, 6]
    w, gradients = table.get(), np.arange(20.0).reshape(4, 5)
    options = {"padding": -1, "winners": np.empty((4, 5), "i8") if pooling == "max" else None}
    pooled = mvd.pool(table, ids, offsets, pooling, **options)
    mvd.pool_step(table, ids, offsets, gradients, pooling, lr=1, **options)
    stepped = w.copy()
    for bag, members in ((0, [3, 7]), (2, [3, 9])):
        assert_allclose(pooled[bag], getattr(w[members], pooling)(0), rtol=1e-6)
        shares = {"sum": 1, "mean": 0.5, "max": w[members] == w[members].max(0)}[pooling]
        stepped[members] -= shares * gradients[bag]
    assert not pooled[[1, 3]].any()
    assert_allclose(table, stepped, rtol=1e-6)


def test_pooling_takes_weights_and_refuses_bad_bags(table):
    w = table.get()
    assert_allclose(mvd.pool(table, [1, 2], [0, 2], weights=[2, 4]), [2 * w[1] + 4 * w[2]])
    with pytest.raises(ValueError, match="offsets"):
        mvd.pool(table, [1, 2], [0, 1])
    with pytest.raises(ValueError, match="flat"):
        mvd.pool(table, [[1, 2]], [0, 2])


def test_many_tables_pool_side_by_side_and_step_once(session):
    adagrad = mvd.Optimizer("adagrad", lr=1)
    narrow, wide = (session.ensure(str(n), 3, n, init=n, optimizer=adagrad) for n in (1, 2))
    tables, ids, offsets = [narrow, wide, narrow], [0, 1, 2, 2, 0], [0, 2, 2, 3, 4, 4, 5]
    assert mvd.pool(tables, ids, offsets).tolist() == [[2, 2, 2, 0], [0, 2, 2, 1]]
    with pytest.raises(ValueError, match="not finite"):
        mvd.pool_step(tables, ids, offsets, [[1, 1, 1, 1], [1, 1, np.nan, 1]])
    with pytest.raises(ValueError, match="3 features"):
        mvd.pool(tables, ids, offsets[1:])
    mvd.pool_step(tables, ids, offsets, [[1, 2, 3, 4], [5, 6, 7, 8]])
    assert narrow.get_state("sum").tolist() == [[81], [1], [0]]
    assert wide.get_state("sum", 2).tolist() == [64, 100]


def test_a_group_steps_for_the_mean_or_not_at_all():
    code = """
        session = mvd.connect()
        group, table = session.join(), session.ensure("w", 2, 1, optimizer="adagrad")
        try:
            mvd.pool_step(table, [0], [0, 1], [1, 1] if group.rank else 1, group=group)
        except mvd.InvalidError:
            mvd.pool_step(table, [0, group.rank], [0, 2], 2 + 2 * group.rank, group=group)
        assert table.get_state("sum").tolist() == [[16], [4]]
    """
    output(ranks(2, python(code)))
