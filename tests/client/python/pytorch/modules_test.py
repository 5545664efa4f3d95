import copy
import pickle

import pytest

import mvd

torch = pytest.importorskip("torch")
pytest.importorskip("mvd.torch")
torch.sparse.check_sparse_tensor_invariants.disable()

ROWS, COLS = 30, 7
# SparseAdam adds eps earlier than Adam does, so it is made too small to matter.
OPTIMIZERS = {
    "sgd": (torch.optim.SGD, {"lr": 0.1}),
    "adagrad": (torch.optim.Adagrad, {"lr": 0.1}),
    "adam": (torch.optim.SparseAdam, {"lr": 0.01, "eps": 1e-20}),
}


def close(ours, theirs):
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=1e-5)


class Pair:
    """The same layer and optimizer, in mvd and in PyTorch."""

    def __init__(self, session, layer, optimizer, kind="matrix", **options):
        torch.manual_seed(0)
        rule, parameters = OPTIMIZERS[optimizer]
        is_sparse = options.get("mode") != "max"
        self.theirs = getattr(torch.nn, layer)(ROWS, COLS, sparse=is_sparse, **options)
        self.table = session.ensure(
            "w", ROWS, COLS, kind=kind, optimizer=mvd.Optimizer(optimizer, **parameters)
        )
        self.table.set(range(ROWS), self.theirs.weight.detach())
        self.ours = getattr(mvd.torch, layer)(self.table, **options)
        self.optimizers = (
            mvd.torch.TableOptimizer(self.ours),
            rule(self.theirs.parameters(), **parameters),
        )

    def both(self, *inputs):
        ours, theirs = self.ours(*inputs), self.theirs(*inputs)
        close(ours, theirs)
        gradient = torch.rand_like(ours) + 0.5
        ours.backward(gradient)
        theirs.backward(gradient)
        gradient.zero_()

    def step(self):
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        close(torch.from_numpy(self.table.get()), self.theirs.weight.detach())


def every_row():
    """Adam counts each row's steps in mvd, which is the same if every row takes every step."""
    return torch.cat([torch.randperm(ROWS), torch.randint(ROWS, (18,))])


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("mode", ["sum", "mean"])
@pytest.mark.parametrize(("kind", "padding"), [("matrix", None), ("matrix", -2), ("keyed", 3)])
def test_bags_train_as_pytorch_does(session, optimizer, mode, kind, padding):
    pair = Pair(session, "EmbeddingBag", optimizer, kind, mode=mode, padding_idx=padding)
    for step in range(10):
        pair.both(every_row(), torch.tensor([0, 0, 1, 9, 30]))
        if step % 2:
            pair.both(torch.randint(ROWS, (4, 3), dtype=torch.int32))
        if step % 3 == 0 and mode == "sum":
            pair.both(torch.randint(ROWS, (2, 5)), None, torch.rand(2, 5))
        pair.step()


@pytest.mark.parametrize("optimizer", ["sgd", "adagrad"])
@pytest.mark.parametrize("mode", ["sum", "max"])
@pytest.mark.parametrize("padding", [None, 1])
def test_rows_that_miss_a_step_and_the_maximum(session, optimizer, mode, padding):
    options = {"mode": mode, "padding_idx": padding, "include_last_offset": True}
    pair = Pair(session, "EmbeddingBag", optimizer, **options)
    for _ in range(10):
        pair.both(torch.randint(10, (9,)), torch.tensor([0, 1, 1, 9]))
        pair.step()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_embeddings_train_as_pytorch_does_under_a_scheduler(session, optimizer):
    pair = Pair(session, "Embedding", optimizer, padding_idx=0)
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(each, 0.7) for each in pair.optimizers]
    for _ in range(6):
        pair.both(every_row().view(2, 8, 3).transpose(0, 2))
        pair.both(torch.tensor([4]))
        pair.both(torch.zeros(0, dtype=torch.long))
        pair.step()
        for scheduler in schedulers:
            scheduler.step()


def test_sample_weights_get_their_gradient(session):
    pair = Pair(session, "EmbeddingBag", "sgd", mode="sum", padding_idx=2)
    ids, weights = torch.tensor([[1, 2, 3], [3, 3, 2]]), torch.rand(2, 2, 3, requires_grad=True)
    with torch.no_grad():
        weights[1] = weights[0]
    (
        pair.ours(ids, None, weights[0]) + pair.theirs(ids, None, weights[1])
    ).square().sum().backward()
    close(*weights.grad)
    pair.step()


@pytest.mark.parametrize(
    "use",
    [torch.sgn, lambda rows: (torch.complex(torch.ones_like(rows), rows).conj() * (1 + 2j)).real],
    ids=["zero", "negated"],
)
def test_gradients_that_pytorch_has_put_off(session, use):
    pair = Pair(session, "Embedding", "sgd")
    for layer in (pair.ours, pair.theirs):
        use(layer(torch.tensor([1]))).sum().backward()
    pair.step()


@pytest.mark.filterwarnings("ignore")  # of each break in the graph
def test_a_compiled_model_trains(session):
    pair = Pair(session, "EmbeddingBag", "adagrad")
    pair.ours = torch.compile(pair.ours, backend="aot_eager")
    for _ in range(3):
        pair.both(torch.randint(ROWS, (4, 3)))
        pair.step()


@pytest.mark.filterwarnings("ignore")  # that tracing is deprecated
def test_tracing_is_refused(session):
    layer = mvd.torch.Embedding(session.ensure("w", 5, 2))
    with pytest.raises(TypeError, match="cannot be traced"):
        torch.jit.trace(layer, torch.tensor([0]))


def test_modules_over_one_table_make_one_step(session):
    table = session.ensure("w", 5, 2, optimizer=mvd.Optimizer("adagrad", lr=0.1))
    model = torch.nn.ModuleList(
        [mvd.torch.Embedding(table), mvd.torch.EmbeddingBag(session.open("w"))]
    )
    optimizer = mvd.torch.TableOptimizer(model)
    ids = torch.tensor([[3]])
    model[0](ids + 1).sum().backward()
    optimizer.zero_grad()
    loss = model[0](ids).sum() + model[1](ids).sum()
    ids += 1  # as a loader may reuse its buffer
    loss.backward()
    optimizer.step()
    optimizer.step()
    assert table.get_state("sum")[:, 0].tolist() == [0, 0, 0, 4, 0]


def test_only_a_writable_table_with_an_optimizer_trains(session):
    table, ids = session.ensure("w", 5, 2, optimizer="sgd"), torch.tensor([1])
    layer = mvd.torch.Embedding(table)
    assert layer(ids).requires_grad
    assert not layer.requires_grad_(False)(ids).requires_grad
    for frozen in (session.open("w", "read"), session.ensure("plain", 5, 2)):
        assert not mvd.torch.Embedding(frozen)(ids).requires_grad
        with pytest.raises(ValueError, match="no writable table"):
            mvd.torch.TableOptimizer(mvd.torch.Embedding(frozen))


def test_a_gradient_that_is_not_finite_is_refused(session):
    layer = mvd.torch.Embedding(session.ensure("w", 5, 2, optimizer="sgd"))
    optimizer = mvd.torch.TableOptimizer(layer)
    (layer(torch.tensor([1])) / 0).sum().backward()
    with pytest.raises(ValueError, match="row 1"):
        optimizer.step()
    assert not layer.table.get().any()
    mvd.torch.TableOptimizer(layer, check_finite=False).step()
    assert layer.table[1].tolist() == [-torch.inf] * 2


@pytest.mark.parametrize("rule", ["ftrl", "dcasgd", "dcasgda"])
def test_training_goes_on_from_loaded_weights(session, rule):
    layer = mvd.torch.Embedding(session.ensure("w", 5, 2, optimizer=mvd.Optimizer(rule, lr=0.1)))
    optimizer = mvd.torch.TableOptimizer(layer)
    for turn, start in enumerate([5.0, -40.0], 1):
        layer.load_state_dict({"weight": torch.full((5, 2), start)})
        (layer(torch.tensor(1)).sum() * 3).backward()
        optimizer.step()
        rate = 0.1 / (1 + (9 * turn) ** 0.5) if rule == "ftrl" else 0.1
        assert layer.table[1].tolist() == pytest.approx([start - 3 * rate] * 2)


@pytest.mark.parametrize("mode", ["sum", "max"])
def test_bad_input_is_refused(session, mode):
    bag, ids = mvd.torch.EmbeddingBag(session.ensure("w", 5, 2), mode=mode), torch.arange(3)
    with pytest.raises(TypeError, match="integers"):
        bag(torch.ones(2, 2))
    with pytest.raises(IndexError):
        bag(torch.tensor([[5]]))
    for offsets in (None, [1], [0, 2, 1], [0, 4]):
        with pytest.raises(ValueError, match="offsets"):
            bag(ids, offsets and torch.tensor(offsets))


def test_state_dicts_are_those_of_pytorch(session):
    ours = torch.nn.Sequential(mvd.torch.Embedding(session.ensure("w", 5, 2)))
    theirs, third = (torch.nn.Sequential(torch.nn.Embedding(5, 2)) for _ in range(2))
    ours.load_state_dict(theirs.state_dict())
    third.load_state_dict(ours.state_dict())
    close(third[0].weight, theirs[0].weight)
    with pytest.raises(RuntimeError, match=r"0\.weight of shape \(2,\)"):
        ours.load_state_dict({"0.weight": torch.ones(2)})
    with pytest.raises(RuntimeError, match="Missing"):
        ours.load_state_dict({})


def test_a_keyed_state_dict_replaces_the_keys(session):
    layer = mvd.torch.Embedding(session.ensure("k", 2, 2, kind="keyed"))
    layer.table.set([-5, 7], [[1, 2], [3, 4]])
    saved = layer.state_dict()
    layer.table.erase(7)
    layer.table.set(8, 9)
    layer.load_state_dict(saved)
    assert layer.table.find([-5, 7, 8])[0].tolist() == [[1, 2], [3, 4], [0, 0]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_trains_the_same_table(session, clone):
    layer = mvd.torch.Embedding(session.ensure("w", 2, 1, optimizer=mvd.Optimizer("sgd", lr=1)))
    layer(torch.tensor([0])).sum().backward()  # which stays with the original
    other, optimizer = clone((layer, mvd.torch.TableOptimizer(layer)))
    other(torch.tensor([1])).sum().backward()
    optimizer.step()
    assert layer.table.get().tolist() == [[0], [-1]]
