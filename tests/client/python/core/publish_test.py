import contextlib
import threading

import numpy as np
import pytest

import mvd

ROWS = np.arange(6, dtype="f4").reshape(3, 2)


@pytest.mark.parametrize(
    ("given", "stored"),
    [("f8", "float64"), ("f2", "float16"), ("i1", "int32"), ("u4", "int64"), (">f4", "float32")],
)
def test_an_array_keeps_its_type(session, given, stored):
    table = session.publish("t", np.asfortranarray(ROWS.astype(given)))
    assert (table.kind, table.stored_dtype) == ("matrix", stored)
    assert np.array_equal(table.get(), ROWS)
    assert session.publish("one", ROWS[0].astype(given)).shape == (2,)


@pytest.mark.parametrize(
    "keys", [["a", "é", ""], np.array(["a", "b", "c"]), [-1, 5, 2], np.array([2**63, 1, 2], "u8")]
)
def test_keys_come_with_their_rows(session, keys):
    table = session.publish("t", ROWS, keys, dtype="bfloat16", optimizer="sgd")
    assert np.array_equal(table.get(keys), ROWS)
    assert table.keys().tolist() == sorted(np.array(keys).tolist())
    assert "bfloat16" in repr(table)


@pytest.mark.parametrize(
    ("values", "keys", "options", "cause"),
    [
        (ROWS, ["a", "b", "a"], {}, "position 0 and again at 2"),
        (ROWS, [1, 2], {}, "3 rows"),
        (ROWS * 1e5, None, {"dtype": "float16"}, "f16"),
        (ROWS[None], None, {}, "dimensions"),
    ],
)
def test_a_refused_table_leaves_the_old_one(session, values, keys, options, cause):
    old = session.publish("t", ROWS)
    with pytest.raises(mvd.InvalidError, match=cause):
        session.publish("t", values, keys, replace=True, **options)
    with pytest.raises(mvd.ExistsError):
        session.publish("t", ROWS)
    assert not old.outdated


def test_readers_see_only_whole_versions(session):
    def replace():
        for version in range(1, 30):
            session.publish("t", np.full((2000, 8), version, "f4"), range(2000), replace=True)

    session.publish("t", np.zeros((2000, 8), "f4"), range(2000))
    writer = threading.Thread(target=replace)
    writer.start()
    while writer.is_alive():
        rows = session.open("t", "pinned").get()
        assert rows.shape == (2000, 8)
        assert rows.min() == rows.max()
    assert session.open("t").get(0)[0] == 29


def test_objects_are_listed(session):
    session.publish("b", ROWS, "xyz", dtype="int8", lifetime="job")
    session.ensure("a", 4, dtype="i8")
    mvd.Sparse(np.eye(2)).publish(session, "c")
    with mvd.connect(job="another") as other:
        other.ensure("unseen", 1, lifetime="job")
        found = session.objects()
    assert [(*each[:5], each.lifetime) for each in found] == [
        ("a", "array", "i64", 4, 1, "daemon"),
        ("b", "keyed", "i8", None, 2, "job"),
        ("c", "csr", "f64", 2, 2, "daemon"),
    ]
    assert all(each.bytes > 0 for each in found)


def test_float16_rounds_as_numpy_does(session):
    values = np.random.default_rng(0).integers(0, 2**32, (999, 67), "u4").view("f4")
    values = np.where(np.abs(values) < 65520, values, np.float32(1))
    table = session.publish("t", values, dtype=np.float16)
    assert np.array_equal(table.get(), values.astype("f2"))
    assert table.dtype == np.float32


@pytest.mark.parametrize("queries", [1, 40])
@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_a_cosine_is_the_same_for_rows_of_any_size(session, size, queries):
    rows = np.random.default_rng(0).standard_normal((500, 24), "f4")
    scaled = rows * np.where(np.arange(500) % 2, size, 1).astype("f4")[:, None]
    found, expected = (
        mvd.top_k(session.publish(name, each), rows[:queries], 5, metric="cosine")
        for name, each in (("scaled", scaled), ("plain", rows))
    )
    assert np.array_equal(found[1], expected[1])
    assert np.allclose(found[0], expected[0], atol=1e-5)


def test_a_transaction_publishes_all_of_its_objects_or_none(session, tmp_path):
    np.save(tmp_path / "b.npy", ROWS)

    def publish(version, factor):
        version.publish("a", ROWS * factor, replace=True)
        mvd.load(version, "b", tmp_path / "b.npy", replace=True)
        mvd.Sparse(ROWS * factor).publish(version, "c", replace=True)

    with session.transaction() as version:
        publish(version, 1)
        assert session.objects() == []
    model = mvd.Model(session, ["a", "b", "c"])
    with contextlib.suppress(KeyError), session.transaction() as version:
        publish(version, 2)
        raise KeyError
    assert model.latest() is model
    with pytest.raises(ValueError, match="closed"):
        publish(version, 2)
    with session.transaction() as version:
        publish(version, 3)
    assert model.outdated and np.array_equal(model["a"].get(), ROWS)
    assert np.array_equal(model.latest()["a"].get(), ROWS * 3)
    assert model.latest()["c"].nnz == 5
