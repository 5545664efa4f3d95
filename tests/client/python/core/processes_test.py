import multiprocessing
import os
import pickle
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import PATIENCE, output, python, ranks, started

import mvd


def test_ranks_share_a_table_and_make_collectives():
    code = """
        session = mvd.connect()
        group = session.join()
        table = session.ensure("w", rows=10, cols=4)
        for _ in range(2000):
            table.add([3, 3], 1)
        session.join().barrier()
        assert (session.join().size, table[3].tolist()) == (3, [12000] * 4)

        rank = group.rank
        assert group.allreduce(rank + 0.5) == 4.5
        assert group.allreduce([rank, -rank], "max").tolist() == [2, 0]
        values = np.full((2, 4), 1 << rank, "u1")[:, ::2]
        assert group.allreduce(values, "or", out=values) is values and (values == 7).all()
        assert group.broadcast(np.float16(rank), 2) == 2
        assert group.allgather(rank).tolist() == [0, 1, 2]
        assert group.allgather(np.full((rank, 2), rank)).tolist() == [[1, 1], [2, 2], [2, 2]]
        assert group.allgather([2**63 + 5, 17]).tolist() == [2**63 + 5, 17] * 3
        for call, values in (
            (group.allreduce, np.zeros(1 + rank)),
            (group.broadcast, 0 if rank else 0.25),
            (group.broadcast, np.zeros((2, 3) if rank else (3, 2))),
            (group.allgather, [] if rank else [7, 8]),
        ):
            try:
                call(values)
                raise SystemExit(f"{call} took {values}")
            except mvd.MismatchError:
                pass

        clock = group.clock(1)
        clock.tick()
        clock.wait()
        assert [clock.ticks(other) for other in range(3)] == [1, 1, 1]
        assert group.load_snapshot() is None
        group.save_snapshot(4, b"all", bytes([rank]))
        assert group.load_snapshot() == (4, b"all", bytes([rank]))
        if rank == 0:
            print("done")
    """
    assert output(ranks(3, python(code))) == "done\n"


@pytest.mark.parametrize(
    ("ending", "has_failed"),
    [
        ("pass", False),
        ("group.close(); raise KeyError", False),
        ("with session: raise SystemExit", False),
        ("raise KeyError", True),
        ("raise SystemExit(3)", True),
        ("with session: raise KeyError", True),
        ("del group; import os; os.kill(os.getpid(), 9)", True),
    ],
)
def test_a_barrier_opens_only_if_the_other_rank_ended_well(session, ending, has_failed):
    code = f"session = mvd.connect(job='{session.job}'); group = session.join(1, 2)\n{ending}"
    with started(python(code)):
        group = session.join(0, 2)
        if has_failed:
            with pytest.raises(mvd.PeerDiedError, match="rank 1"):
                group.barrier()
        else:
            group.barrier()


@pytest.mark.parametrize(
    "wait",
    [
        "group.barrier()",
        "group.allreduce(1)",
        "group.clock().tick(); group.clock().wait()",
        "mvd.connect(job='lonely', timeout=1000).join(0, 2)",
        "session.open('w').add(0, 1)",
    ],
)
def test_ctrl_c_ends_a_wait(session, wait):
    code = f"""
        import signal, threading, os
        signal.signal(signal.SIGINT, signal.default_int_handler)
        session = mvd.connect(job='{session.job}', timeout=1000)
        group = session.join(1, 2)
        input()
        # The timer can run only if the wait has let go of the GIL.
        threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
        {wait}
    """
    with started(python(code)) as process:

        def while_locked(id, first, row):
            errors = process.communicate("\n", PATIENCE)[1]
            assert errors.endswith("KeyboardInterrupt\n")
            assert process.returncode == -signal.SIGINT

        table = session.ensure("w", 1, 1)
        session.join(0, 2)
        mvd.transform_rows(table, 0, while_locked)


def test_waits_end_at_their_timeout_or_when_cancelled(session):
    with ThreadPoolExecutor(2) as threads:
        first, second = threads.map(session.join, (0, 1), (2, 2))
        for timeout in (0, 0.01):
            with pytest.raises(TimeoutError, match="1"):
                first.barrier(timeout)
        waiting = threads.submit(first.barrier)
        session.cancel()
        assert isinstance(waiting.exception(), mvd.CancelledError)
        session.resume()
        list(threads.map(mvd.Group.barrier, (first, second)))


def test_python_ends_cleanly_while_a_daemon_thread_is_in_a_call():
    code = """
        import threading
        table, working = mvd.connect().ensure("w", 1000, 64), threading.Event()
        def work():
            while True:
                table.add(..., np.ones((1000, 64), "f4"))
                working.set()
        threading.Thread(target=work, daemon=True).start()
        working.wait()
        print("done")
    """
    assert output(python(code)) == "done\n"


def test_closing_a_table_under_other_threads_is_an_error_and_no_crash(session):
    table, working = session.ensure("w", 1000, 64), threading.Barrier(3)

    def work():
        working.wait()
        while True:
            table.get()

    with ThreadPoolExecutor(2) as threads:
        workers = [threads.submit(work) for _ in range(2)]
        working.wait()
        table.get()
        table.close()
        assert [str(worker.exception()) for worker in workers] == ["the table is closed"] * 2


def train(session, table):
    session.open("count").add(0, 1)
    for _ in range(100):
        table.step(np.arange(2000), 1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_handles_reach_child_processes(session, method):
    count = session.ensure("count", 1, dtype=int, lifetime="job")
    session.ensure("w", 2000, 64, optimizer="sgd", lifetime="job")
    table = session.ensure("w", 2000, 64, optimizer=mvd.Optimizer("sgd", lr=1), lifetime="job")
    train(session, table)
    context = multiprocessing.get_context(method)
    children = [context.Process(target=train, args=(session, table)) for _ in range(2)]
    for child in children:
        child.start()
    for child in children:
        child.join()
    assert count[0] == 3
    assert_allclose(table, -300)


def test_a_pickle_is_a_reference_and_keeps_its_access(session):
    table = session.ensure("w", 3, 2, init=1)
    reader = pickle.loads(pickle.dumps(session.open("w", "read")))
    table.add(..., 1)
    assert_array_equal(reader, np.full((3, 2), 2))
    with pytest.raises(mvd.ReadOnlyError) as raised:
        reader.add(0, 1)
    assert type(pickle.loads(pickle.dumps(raised.value))) is mvd.ReadOnlyError
    with pytest.raises(TypeError, match="rank"):
        pickle.dumps(session.join())
    pickled = pickle.dumps(table)
    session.remove("w")
    late = pickle.loads(pickled)  # an error here would hang a Pool
    with pytest.raises(mvd.NotFoundError):
        late.get()
    session.ensure("w", 5, init=4)
    assert (late.shape, late[0]) == ((5,), 4)


def test_unpickled_handles_share_a_connection(session):
    mvd.Sparse(np.eye(2)).publish(session, "a")
    pickled = pickle.dumps((session.ensure("w", 3, 2), mvd.Sparse.open(session, "a")))
    kept = [pickle.loads(pickled)]
    descriptors = len(os.listdir("/proc/self/fd"))
    kept += [pickle.loads(pickled) for _ in range(20)]
    assert len(os.listdir("/proc/self/fd")) < descriptors + 10
    assert (kept[-1][0].shape, kept[-1][1].nnz) == ((3, 2), 2)


def test_a_rank_stays_until_every_session_that_joined_has_let_go(session):
    group = session.join()
    with mvd.connect(job=session.job) as inner, inner.join() as same:
        assert same.id == group.id
    group.barrier()
    with pytest.raises(ValueError, match="closed"):
        same.barrier()
    group.close()
    assert session.join().id != group.id
