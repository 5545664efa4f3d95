import pytest

import mvd

torch = pytest.importorskip("torch")

ROWS = [[1, 2, 3], [4, 5, 6]]


class Doubled(torch.Tensor):
    """Its values are not what its memory holds."""

    def __array__(self, dtype=None, copy=None):
        return 2 * self.as_subclass(torch.Tensor).numpy()


def misaligned(rows):
    tensor = torch.frombuffer(bytearray(25), dtype=torch.float32, offset=1).view(2, 3)
    tensor.numpy()[...] = rows.numpy()
    return tensor


LAYOUTS = {
    "contiguous": lambda rows: rows,
    "transposed": lambda rows: rows.T.contiguous().T,
    "strided": lambda rows: rows.repeat_interleave(2, 1)[:, ::2],
    "offset": lambda rows: torch.cat([-rows, rows])[2:],
    "misaligned": misaligned,
    "float64": lambda rows: rows.double(),
    "frozen": lambda rows: torch.nn.Parameter(rows, requires_grad=False),
}
OTHER_VALUES = {
    "int32": lambda rows: rows.int(),
    "float16": lambda rows: rows.half(),
    "bfloat16": lambda rows: rows.bfloat16(),
    "subclass": lambda rows: (rows / 2).as_subclass(Doubled),
}


@pytest.fixture
def table(session):
    return session.ensure("w", 5, 3)


@pytest.mark.parametrize("form", LAYOUTS | OTHER_VALUES)
def test_values_are_read_as_pytorch_reads_them(table, form):
    table.add([4, 1], (LAYOUTS | OTHER_VALUES)[form](torch.tensor(ROWS).float()))
    assert table.get([4, 1]).tolist() == ROWS


@pytest.mark.parametrize("form", LAYOUTS)
def test_out_is_filled_and_returned(table, form):
    table.set([4, 1], ROWS)
    out = LAYOUTS[form](torch.zeros(2, 3))
    assert table.get(torch.tensor([4, 1]), out=out) is out
    assert out.tolist() == ROWS


@pytest.mark.parametrize("dtype", [torch.int64, torch.int32, torch.int16, torch.uint8])
def test_ids_have_any_type_and_shape(table, dtype):
    table.set([4, 1], ROWS)
    ids = torch.tensor([4, 0, 1], dtype=dtype)
    assert table.get(ids).tolist() == [ROWS[0], [0, 0, 0], ROWS[1]]
    assert table.get(ids[::2]).tolist() == ROWS
    assert table.get(ids[:1].expand(2)).tolist() == [ROWS[0], ROWS[0]]
    assert table.get(ids[2]).tolist() == ROWS[1]
    assert table.get(ids[None, 2:]).tolist() == [[ROWS[1]]]
    assert table.get(ids[:0]).shape == (0, 3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bool])
def test_floats_and_masks_are_not_ids(table, dtype):
    with pytest.raises(TypeError, match="must be integers"):
        table.get(torch.zeros(2, dtype=dtype))


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: torch.ones(1, 3, requires_grad=True), "detach"),
        (lambda: torch._neg_view(torch.ones(1, 3)), "resolve_neg"),
        (lambda: torch.ones(1, 3).to_sparse(), "to_dense"),
        (lambda: torch.ones(1, 3, device="meta"), "meta"),
    ],
)
def test_what_is_not_plain_memory_is_refused(table, make, cause):
    with pytest.raises((RuntimeError, TypeError), match=cause):
        table.add([0], make())
    with pytest.raises((RuntimeError, TypeError), match=cause):
        table.get([0], out=make())
    assert not table.get().any()


def test_a_result_is_not_narrowed(table):
    with pytest.raises(TypeError, match="BFloat16"):
        table.get([0], out=torch.ones(1, 3, dtype=torch.bfloat16))


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "float64"])
def test_a_published_parameter_keeps_its_type(session, dtype):
    weight = torch.nn.Parameter(torch.randn(3, 5).to(getattr(torch, dtype)))
    table = session.publish("t", weight, torch.tensor([7, -1, 2]))
    assert table.stored_dtype == dtype
    assert table.get([7, -1, 2]).tolist() == weight.tolist()


def test_out_leaves_a_lazy_copy_alone(table):
    original = torch.ones(2, 3)
    out = table.get(torch.tensor([4, 1]), out=original._lazy_clone())
    assert original.all() and not out.any()


def test_plain_tensors_are_not_converted(table, monkeypatch):
    monkeypatch.delattr(torch.Tensor, "__array__")
    monkeypatch.delattr(torch.Tensor, "__dlpack__")
    ids = torch.tensor([4, 1])
    table.add(ids, torch.tensor(ROWS).float())
    assert table.get(ids, out=torch.zeros(2, 3)).tolist() == ROWS


WRITERS = {
    "tensor ids": lambda table, group, out: table.get(torch.tensor([1]), out=out),
    "list ids": lambda table, group, out: table.get([1], out=out),
    "pool": lambda table, group, out: mvd.pool(table, [1], [0, 1], out=out),
    "allreduce": lambda table, group, out: group.allreduce(out, out=out),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_autograd_learns_that_out_was_written(session, table, writer, dtype):
    out = torch.ones(1, 3, dtype=dtype)
    loss = (torch.ones(1, 3, requires_grad=True) * out).sum()
    WRITERS[writer](table, session.join(), out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_out_may_be_an_inference_tensor(table):
    with torch.inference_mode():
        assert not table.get(torch.tensor([1]), out=torch.ones(1, 3)).any()


@pytest.mark.parametrize("first", [0, 1, 5_000_000])
def test_a_tensor_without_memory_is_refused(table, first):
    whole = torch.empty(first + 1, 3)
    ids, row = torch.tensor([0]), whole[first:]
    whole.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="no memory"):
        table.set(ids, row)
    with pytest.raises(TypeError, match="no memory"):
        table.get(ids, out=row)
    traced = torch.func.functionalize(lambda ids: table.add(ids[first:], 1))
    with pytest.raises(TypeError, match="no memory"):
        traced(torch.zeros(first + 1, dtype=torch.int32))
    assert not table.get().any()


def test_an_expanded_out_is_refused(table):
    with pytest.raises(ValueError, match="share memory"):
        table.get([0, 1], out=torch.zeros(1, 3).expand(2, 3))
    assert not table.get([0], out=torch.ones(3).expand(1, 3)).any()


@pytest.mark.filterwarnings("ignore")  # of each break in the graph
def test_calls_work_in_a_compiled_function(session, table):
    group = session.join()

    @torch.compile(backend="aot_eager")
    def work(ids, rows):
        table.add(ids, rows / 2)
        table.add([4, 1], rows.double() / 2)
        out = torch.zeros(2, 3)
        table.get(ids, out=out)
        group.allreduce(out, out=out)
        return -out

    assert (-work(torch.tensor([4, 1]), torch.tensor(ROWS).float())).tolist() == ROWS


def test_dividing_rows_by_a_tensor_in_place_is_refused(session):
    table = session.ensure("w", 2, 2, init=8)
    with pytest.raises(TypeError, match=r"table\.add"):
        table[[1]] /= torch.tensor(2.0)
    assert table.get(1).tolist() == [8, 8]
