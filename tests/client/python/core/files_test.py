import pickle

import numpy as np
import pytest
import scipy.io
from numpy.testing import assert_array_equal

import mvd


def test_tables_go_through_numpy_files(session, tmp_path):
    np.save(tmp_path / "in.npy", np.arange(6.0).reshape(3, 2))
    np.save(tmp_path / "keys.npy", [9, 2**40, 1])
    told = []
    mvd.load(
        session,
        "k",
        tmp_path / "in.npy",
        keys=tmp_path / "keys.npy",
        dtype="f4",
        capacity=8,
        optimizer="adam",
        progress=told.append,
    )
    table = session.ensure("k", 8, 2, kind="keyed", optimizer="adam")
    assert table[2**40].tolist() == [2, 3]
    assert told == sorted(told) != []
    mvd.save(session, "k", tmp_path / "out.npy", keys=tmp_path / "out keys.npy")
    assert_array_equal(np.load(tmp_path / "out.npy"), table[np.load(tmp_path / "out keys.npy")])


def test_sparse_files_agree_with_scipy(tmp_path):
    (tmp_path / "a.txt").write_text("1 0:2 3:4\n-1 1:5\n")
    matrix = mvd.read_sparse(tmp_path / "a.txt", format="libsvm", index_base=0, dtype="f4")
    assert (matrix.labels.tolist(), matrix.dtype) == ([1, -1], "f4")
    mvd.write_sparse(matrix.to_scipy(), tmp_path / "a.mtx")
    read = scipy.io.mmread(tmp_path / "a.mtx", spmatrix=False)
    assert read.toarray().tolist() == [[2, 0, 0, 4], [0, 5, 0, 0]]


def test_a_load_that_fails_leaves_nothing(session, tmp_path):
    with pytest.raises(FileNotFoundError):
        mvd.load(session, "w", tmp_path / "none.npy")
    (tmp_path / "bad.mtx").write_bytes(b"\xff\xfe nonsense\n")
    with pytest.raises(mvd.BadFileError, match=r"bad\.mtx"):
        mvd.load(session, "w", tmp_path / "bad.mtx")
    np.save(tmp_path / "w.npy", np.ones((3, 2)))
    with pytest.raises(ZeroDivisionError):
        mvd.load(session, "w", tmp_path / "w.npy", progress=lambda done: 1 / 0)
    with pytest.raises(mvd.NotFoundError):
        session.open("w")


def test_a_pinned_reader_moves_on_when_it_chooses(session, tmp_path):
    session.ensure("w", 3, 2, init=1)
    reader = session.open("w", "pinned")
    assert reader.latest() is reader
    np.save(tmp_path / "w.npy", np.full((4, 2), 2.0))
    mvd.load(session, "w", tmp_path / "w.npy", replace=True)
    assert reader.outdated
    assert_array_equal(reader, np.ones((3, 2)))
    assert_array_equal(reader.latest(), np.full((4, 2), 2))


def test_a_checkpoint_brings_back_weights_and_state(session, tmp_path):
    table, other = session.ensure("w", 3, 2, optimizer="adam"), session.ensure("other", 3)
    table.step(1, 1)
    saved = table.get()
    with pytest.raises(mvd.NotFoundError):
        mvd.restore(session, tmp_path)
    with pytest.raises(ValueError, match="empty"):
        mvd.checkpoint(session, tmp_path, [])
    mvd.checkpoint(session, tmp_path, "w", group=session.join())
    table.step(1, 1)
    mvd.restore(session, tmp_path)
    assert not other.outdated
    assert_array_equal(table.latest(), saved)
    assert table.latest().get_state("steps").tolist() == [0, 1, 0]


def test_a_handle_keeps_its_own_parameters_across_a_restore(session, tmp_path):
    session.ensure("w", 3, 2, optimizer=mvd.Optimizer("sgd", lr=0.5))
    mvd.checkpoint(session, tmp_path)
    session.remove("w")
    ensured = session.ensure("w", 3, 2, optimizer=mvd.Optimizer("sgd", lr=2))
    opened = session.open("w")
    mvd.restore(session, tmp_path)
    for table, lr in ((ensured, 2), (opened, 0.5)):
        for again in (table.latest(), pickle.loads(pickle.dumps(table))):
            assert again.optimizer.parameters["lr"] == lr
    session.remove("w")
    session.ensure("w", 3, 2, optimizer="adam")
    for again in (ensured.latest(), pickle.loads(pickle.dumps(ensured))):
        assert again.optimizer.parameters["lr"] == 0.001
