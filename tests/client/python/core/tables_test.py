import gc
import inspect
import re
import time

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from support import SOURCE, eventually, report

import mvd

VALUES = np.arange(40, dtype=np.float32).reshape(10, 4)


@pytest.fixture
def table(session):
    made = session.ensure("w", rows=10, cols=4)
    made.set(..., VALUES)
    return made


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def misaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), offset=1)
    moved[...] = array
    return moved


FORMS = {
    "as it is": lambda a: a,
    "list": np.ndarray.tolist,
    "strided": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed": lambda a: a[::-1].copy()[::-1],
    "by columns": np.asfortranarray,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder()),
    "misaligned": misaligned,
    "narrow": lambda a: a.astype(a.dtype.kind + "2"),
    "wide": lambda a: a.astype(a.dtype.kind + "8"),
    "DLPack": OnlyDLPack,
    "buffer": memoryview,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4", "i8"])
def test_any_form_of_input_gives_what_numpy_does(session, form, dtype):
    random = np.random.default_rng(1)
    table, expected = session.ensure("w", 10, 4, dtype=dtype), np.zeros((10, 4), dtype)
    ids = random.integers(10, size=(3, 5), dtype=np.int32)
    values = random.integers(100, size=(3, 5, 4)).astype(dtype)
    table.add(form(ids), form(values))
    np.add.at(expected, ids, values)
    assert_array_equal(table.get(form(ids)), expected[ids], strict=True)
    table.set(form(ids), form(values))
    expected[ids] = values
    assert_array_equal(table.get(), expected, strict=True)


@pytest.mark.parametrize(
    "ids",
    [3, np.uint8(3), [], [[1], [1]], ..., slice(-3, None), slice(None, None, -2), slice(5, 2)],
    ids=repr,
)
def test_brackets_select_as_numpy_does(session, table, ids):
    array = session.ensure("a", 10, init=mvd.Uniform(0, 1))
    for each in (table, array):
        expected = each.get()
        assert_array_equal(each[ids], expected[ids], strict=True)
        each[ids] = expected[ids] = 7
        assert_array_equal(each, expected)


@pytest.mark.parametrize(
    ("ids", "error", "cause"),
    [
        ([1.0], TypeError, "integers, not float64"),
        (np.ones(1, "f4"), TypeError, "integers, not float32"),
        (np.ones(10, bool), TypeError, "flatnonzero"),
        (True, TypeError, "bool"),
        (None, TypeError, "None"),
        ("1", TypeError, "integers"),
        (np.ma.array([1, 2], mask=[0, 1]), TypeError, "mask"),
        ([1, 10], IndexError, "10"),
        (-1, IndexError, "-1"),
        (range(-1, 2), IndexError, "-1"),
        (range(9, 11), IndexError, "10"),
        (2**64, ValueError, "64 bits"),
    ],
)
def test_bad_ids_are_refused_and_change_nothing(table, ids, error, cause):
    for call in (table.get, lambda ids: table.add(ids, 1)):
        with pytest.raises(error, match=cause):
            call(ids)
    assert_array_equal(table, VALUES)


@pytest.mark.parametrize(
    ("dtype", "values", "error"),
    [
        ("f4", np.ones((4, 2), "f4"), ValueError),
        ("f4", np.ones(8, "f4"), ValueError),
        ("f4", 1e39, OverflowError),
        ("f4", 1j, TypeError),
        ("f4", None, TypeError),
        ("f4", "1", TypeError),
        ("i4", 0.5, TypeError),
        ("i4", 2**31, OverflowError),
        ("i8", 2**63, OverflowError),
    ],
)
def test_values_that_would_be_misread_are_refused(session, dtype, values, error):
    table = session.ensure("w", 10, 4, dtype=dtype)
    with pytest.raises(error):
        table.add([1, 2], values)
    assert not table.get().any()


def test_out_takes_the_result(table):
    for out in (np.zeros((2, 4), "f4"), np.zeros((4, 2), "f4").T, np.zeros((2, 4))):
        assert table.get([3, 1], out=out) is out
        assert_array_equal(out, VALUES[[3, 1]])
    out = np.zeros((2, 4), "f4")
    table.get([3, 1], out=OnlyDLPack(out))
    assert_array_equal(out, VALUES[[3, 1]])


def test_out_may_hold_the_ids(table):
    out = np.empty((500, 4), "f4")
    ids = out.reshape(-1).view("i4")[:500]
    ids[:] = np.arange(500) % 10
    assert_array_equal(table.get(ids, out), VALUES[np.arange(500) % 10])


def test_an_out_that_would_lose_the_result_is_refused(session, table):
    with pytest.raises(TypeError, match="list"):
        table.get(1, [0.0] * 4)
    with pytest.raises(TypeError, match="int32"):
        table.get(1, np.zeros(4, "i4"))
    with pytest.raises(ValueError, match=r"\(5,\).*\(4,\)"):
        table.get(1, np.zeros(5, "f4"))
    with pytest.raises(ValueError, match="read-only"):
        table.get(1, np.frombuffer(bytes(16), "f4"))
    with pytest.raises(TypeError, match="float64"):
        session.ensure("counts", 4, dtype=np.int64).get(..., np.zeros(4))


def test_brackets_refuse_what_would_lose_updates_or_mislead(table):
    with pytest.raises(TypeError, match=r"table\.add"):
        table[[1, 2]] += 1
    with pytest.raises(TypeError, match=r"table\.add"):
        table -= np.ones(4)
    with pytest.raises(TypeError, match="rows alone"):
        table[1, 2]
    with pytest.raises(TypeError, match=r"table\.add"):
        table[[1]] /= table[[2]]
    with pytest.raises(TypeError, match="is a copy"):
        table[3][0] = 5
    with pytest.raises(TypeError, match="is a copy"):
        table[2:4][0][1] += 5
    row = table[3]
    row[0] = row[1:][0] = 5
    assert (row.tolist(), type(row * 2)) == ([5, 5, 14, 15], np.ndarray)
    assert_array_equal(table, VALUES)
    table[0] = table[1]
    assert_array_equal(table[0], VALUES[1])


def test_a_view_outlives_everything_and_the_memory_goes_with_the_last():
    def mapped():
        gc.collect()
        with open("/proc/self/maps") as maps:
            spans = [line.split()[0].split("-") for line in maps if "/dev/shm" in line]
        return sum(int(end, 16) - int(start, 16) for start, end in spans) >> 25

    with mvd.connect() as session, session.ensure("big", 1 << 18, 33, init=5) as table:
        view = table.view()
        table.add(7, 1)
        session.remove("big")
    part = view[6:9, 0]
    del session, table, view
    assert mapped() == 1
    assert part.tolist() == [5, 6, 5]
    del part
    assert mapped() == 0
    eventually(lambda: report("stat")["memory_used"] < 1 << 20)


def test_only_a_hogwild_view_can_be_written(session, table):
    with pytest.raises(ValueError, match="read-only"):
        table.view()[0] = 1
    with pytest.raises(ValueError, match="WRITEABLE"):
        table.view().flags.writeable = True
    with pytest.raises(mvd.Error, match="hogwild"):
        table.view(writable=True)
    for shape in ((5, 3), (5,)):
        wild = session.ensure(f"wild{len(shape)}", *shape, locking="hogwild")
        wild.view(writable=True)[2] = 4
        assert_array_equal(wild[2], np.full(shape[1:], 4))


def test_a_keyed_table_grows_and_evicts(session):
    table = session.ensure("grown", cols=2, kind="keyed")
    table.add(np.arange(5000), 1)
    assert (len(table), table.shape, table.evict) == (5000, (0, 2), None)
    assert "any x 2" in repr(table)
    with pytest.raises(TypeError, match="rows"):
        session.ensure("matrix", cols=2)

    rule = mvd.Evict(max_keys=2, by="lfu")
    table = session.ensure("bounded", cols=2, kind="keyed", evict=rule)
    start = time.time()
    for key in (1, 1, 2, 3):
        table.add(key, 1)
    assert (table.keys().tolist(), table.evict) == ([1, 3], rule)
    counts, last_uses = table.usage([[1, 2, 3]])
    assert counts.tolist() == [[2, 0, 1]]
    assert start <= last_uses[0, 0] <= last_uses[0, 2] <= time.time()
    assert table.usage()[0].tolist() == [2, 1]
    for bad in (mvd.Evict(max_keys=0), mvd.Evict(by="fifo"), mvd.Evict(ttl=-1)):
        with pytest.raises(mvd.InvalidError):
            session.ensure("bad", cols=2, kind="keyed", evict=bad)


def test_keyed_tables_act_as_a_dict_of_rows(session):
    table = session.ensure("k", 4, 2, kind="keyed", init=3)
    keys = [2**64 - 2, 5, -1]
    table.add(keys, [[1, 1], [2, 2], [3, 3]])
    assert list(table) == [5, 2**64 - 2, 2**64 - 1]
    assert (len(table), 5 in table, 6 in table, 2**64 - 1 in table) == (3, True, False, True)
    rows, found = table.find([-2, 9])
    assert (rows.tolist(), found.tolist()) == ([[4, 4], [3, 3]], [True, False])
    assert table.get()[:, 0].tolist() == [5, 4, 6]
    with pytest.raises(mvd.FullError):
        table.add([7, 8], 1)
    with pytest.raises(TypeError, match="slices"):
        table[:2]
    assert table.erase([5, 6]) == 1


def test_steps_follow_the_optimizer(session):
    table = session.ensure("w", 5, 2, optimizer=mvd.Optimizer("adagrad", lr=0.1))
    table.step([3, 3], 1)
    assert_allclose(table[3], -0.1)
    assert_allclose(table.get_state("sum", 3), [4, 4])
    table.step([1, 1], 1, merge=False, lr=1)
    assert_allclose(table[1], -1 - 0.5**0.5, rtol=1e-6)
    with pytest.raises(ValueError, match="not finite"):
        table.step(0, np.nan)
    with pytest.raises(ValueError, match="learning_rate"):
        table.step(0, 1, learning_rate=1)
    assert not table[0].any()


def test_every_step_checks_its_gradients_unless_told_not_to(session):
    table = session.ensure("w", 3, 1, optimizer="sgd")
    last = mvd.Sparse(np.array([[0], [0], [1]], np.float32))
    for step in (
        lambda **options: table.step([2], 1e20, **options),
        lambda **options: mvd.pool_step(table, [2], [0, 1], 1e20, **options),
        lambda **options: mvd.step_product(table, last, [[1e20]], **options),
    ):
        table[2] = 0
        with pytest.raises(ValueError, match="row 2"):
            step()
        assert not table.get().any()
        step(check_finite=False)
        assert_allclose(table[2], -1e18, rtol=1e-6)


@pytest.mark.parametrize("kind", ["matrix", "keyed"])
def test_state_can_be_carried_to_another_table_and_reset(session, kind):
    old, new = (session.ensure(name, 10, 4, kind=kind, optimizer="adam") for name in "ab")
    ids = [7, 2]
    old.step(ids, VALUES[1:3])
    new.set(ids, old[ids])
    for part in ("m", "v", "steps"):
        new.set_state(part, ids, old.get_state(part, ids))
    for table in (old, new):
        table.step(ids, -1)
    assert_array_equal(new[ids], old[ids])
    new.reset_state(7)
    assert new.get_state("steps", ids).tolist() == [0, 2]
    new.reset_state()
    assert not new.get_state("v").any()
    assert_array_equal(new[ids], old[ids])


def test_tables_start_the_same_only_if_their_seeds_are_given(session):
    a, b = (session.ensure(name, 5, 2, init=mvd.Normal(0, 1)) for name in "ab")
    assert (a.get() != b.get()).all()
    assert_array_equal(*(session.ensure(name, 5, 2, init=mvd.Normal(0, 1, 0)) for name in "cd"))


def test_state_has_the_shape_of_its_part(session):
    adam = session.ensure("a", 5, 2, optimizer=mvd.Optimizer("adam", workers=2))
    adam.step([2], 1, worker=1)
    assert adam.get_state("steps", worker=1).tolist() == [0, 0, 1, 0, 0]
    assert not adam.get_state("m", worker=0).any()
    rowwise = session.ensure("r", 5, 2, optimizer="rowwise_adagrad")
    rowwise.step(1, [1, 3])
    assert rowwise.get_state("sum", [1]).tolist() == [5]
    late = session.ensure("d", 5, 2, optimizer=mvd.Optimizer("dcasgd", workers=1, lambda_=0.5))
    assert late.optimizer.parameters["lambda"] == 0.5


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"rows": 1e3}, TypeError, "rows must be an integer"),
        ({"rows": -1}, ValueError, "rows is -1"),
        ({"kind": "keyed", "cols": None}, TypeError, "cols"),
        ({"kind": "sparse"}, ValueError, "matrix, array, keyed"),
        ({"dtype": "u2"}, ValueError, "uint16"),
        ({"init": np.ones((3, 2))}, TypeError, "Table.set"),
        ({"optimizer": "adamw"}, ValueError, "adamw"),
        ({"optimizer": {"lr": 1}}, TypeError, "mvd.Optimizer"),
        ({"placement": "near"}, ValueError, "interleaved"),
        ({"rows": 1 << 34, "cols": 1024}, (MemoryError, mvd.LimitError), ""),
        ({"name": "a\0b"}, ValueError, "null"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(session, options, error, cause):
    with pytest.raises(error, match=cause or None):
        session.ensure(**{"name": "w", "rows": 3, "cols": 2, **options})


def test_failures_are_ordinary_exceptions(session, table, tmp_path):
    with pytest.raises(LookupError, match="other"):
        session.open("other")
    with pytest.raises(mvd.MismatchError):
        session.ensure("w", 10, 5)
    with pytest.raises(PermissionError):
        session.open("w", "read").add(0, 1)
    with pytest.raises(ConnectionError):
        mvd.connect(tmp_path / "none")
    session.remove("w")
    with pytest.raises(mvd.StaleError):
        table.get(0)
    table.close()
    with pytest.raises(ValueError, match="closed"):
        table.get(0)


def test_every_status_has_its_class():
    header = (SOURCE / "include/mvd/c/session.h").read_text()
    statuses = re.findall(r"MVD_(\w+) = (\d+),? +/\*", header)
    assert len(statuses) == len(mvd._errors.BY_STATUS)
    for name, status in statuses:
        assert mvd._errors.BY_STATUS[int(status)].__name__.upper().startswith(name.replace("_", ""))


def test_the_stub_lists_what_the_extension_has():
    stub = (SOURCE / "client/python/mvd/_native.pyi").read_text()
    names = {name for name in vars(mvd._native) if not name.startswith("_")}
    for kind in filter(inspect.isclass, vars(mvd._native).values()):
        names |= {name for name in vars(kind) if not name.startswith("_")}
    assert {*re.findall(r"(?:def|class) ([A-Za-z]\w*)", stub), "VERSION"} == names


def test_objects_describe_themselves(session):
    table = session.ensure("w", 10, 4, optimizer="adam", locking="hogwild")
    assert repr(table) == "<mvd.Table 'w': matrix of 10 x 4 float32, adam, hogwild>"
    assert repr(session.join()) == "<mvd.Group: rank 0 of 1>"
    assert repr(mvd.Optimizer("sgd", lr=1)) == "Optimizer('sgd', lr=1.0)"
    assert session.address in repr(session)
    assert table.near_rows() == range(10)
