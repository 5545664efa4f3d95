import collections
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


@pytest.mark.filterwarnings("ignore")  # of PyTorch's own
def test_a_compiled_model_trains(session):
    pair = Pair(session, "EmbeddingBag", "adagrad")
    pair.ours = torch.compile(pair.ours, fullgraph=True, backend="aot_eager")
    for _ in range(3):
        pair.both(torch.randint(ROWS, (4, 3)))
        pair.step()


@pytest.mark.filterwarnings("ignore")  # that tracing is deprecated
def test_tracing_is_refused(session):
    layer = mvd.torch.Embedding(session.ensure("w", 5, 2))
    with pytest.raises(TypeError, match="cannot be traced"):
        torch.jit.trace(layer, torch.tensor([0]))


def test_modules_over_one_table_make_one_step(session):
    table = session.ensure("w", 5, 2, init=0, optimizer=mvd.Optimizer("adagrad", lr=0.1))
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
    table, ids = session.ensure("w", 5, 2, init=0, optimizer="sgd"), torch.tensor([1])
    layer = mvd.torch.Embedding(table)
    assert layer(ids).requires_grad
    assert not layer.requires_grad_(False)(ids).requires_grad
    for frozen in (session.open("w", "read"), session.ensure("plain", 5, 2)):
        assert not mvd.torch.Embedding(frozen)(ids).requires_grad
        with pytest.raises(ValueError, match="no writable table"):
            mvd.torch.TableOptimizer(mvd.torch.Embedding(frozen).requires_grad_(False))
    forgotten = mvd.torch.Embedding(frozen)
    with pytest.raises(ValueError, match="'plain' has no optimizer"):
        mvd.torch.TableOptimizer(torch.nn.ModuleList([layer, forgotten]))
    with pytest.raises(ValueError, match="'plain' has no optimizer"):
        torch.optim.SGD(forgotten.parameters()).step()


def test_a_gradient_that_is_not_finite_is_refused(session):
    layer = mvd.torch.Embedding(session.ensure("w", 5, 2, init=0, optimizer="sgd"))
    optimizer = mvd.torch.TableOptimizer(layer)
    (layer(torch.tensor([1])) / 0).sum().backward()
    with pytest.raises(ValueError, match="row 1"):
        optimizer.step()
    assert not layer.table.get().any()
    mvd.torch.TableOptimizer(layer, check_finite=False).step()
    assert layer.table[1].tolist() == [-torch.inf] * 2


@pytest.mark.parametrize("rule", ["ftrl", "dcasgd", "dcasgda"])
def test_training_goes_on_from_loaded_weights(session, rule):
    layer = mvd.torch.Embedding(
        session.ensure("w", 5, 2, init=0, optimizer=mvd.Optimizer(rule, lr=0.1))
    )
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
    with pytest.raises(RuntimeError, match=r"size mismatch for 0\.weight"):
        ours.load_state_dict({"0.weight": torch.ones(2)})
    with pytest.raises(RuntimeError, match="Missing"):
        ours.load_state_dict({})


def test_a_table_that_grows_trains_as_a_matrix_does(session):
    spec = {"cols": 3, "init": mvd.Normal(0, 1, seed=1), "optimizer": "adagrad"}
    grown = mvd.torch.EmbeddingBag(session.ensure("grown", kind="keyed", **spec))
    plain = torch.nn.EmbeddingBag(500, 3, sparse=True)
    plain.weight.data = torch.from_numpy(grown.table.get(range(500)))
    ids = torch.randint(500, (5, 40, 4), generator=torch.Generator().manual_seed(0))
    for module in (grown, plain):
        optimizer = torch.optim.Adagrad(module.parameters(), lr=0.1)
        for batch in ids:
            optimizer.zero_grad()
            module(batch).square().sum().backward()
            optimizer.step()
    resumed = mvd.torch.EmbeddingBag(session.ensure("resumed", kind="keyed", **spec))
    resumed.load_state_dict(grown.state_dict())
    everything = torch.arange(500)[:, None]
    for module in (grown, resumed, copy.deepcopy(grown)):
        torch.testing.assert_close(module(everything), plain(everything))


def test_a_keyed_state_dict_replaces_the_keys(session):
    layer = mvd.torch.Embedding(session.ensure("k", 2, 2, kind="keyed"))
    layer.table.set([-5, 7], [[1, 2], [3, 4]])
    saved = layer.state_dict()
    layer.table.erase(7)
    layer.table.set(8, 9)
    layer.load_state_dict(saved)
    assert layer.table.find([-5, 7, 8])[0].tolist() == [[1, 2], [3, 4], [0, 0]]


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
@pytest.mark.parametrize("kind", ["matrix", "keyed"])
def test_a_copy_has_a_table_of_its_own(session, clone, kind):
    table = session.ensure("w", 2, 1, kind=kind, init=0, optimizer=mvd.Optimizer("adagrad", lr=1))
    model = torch.nn.ModuleList(map(mvd.torch.Embedding, [table, session.open("w")]))
    optimizer = mvd.torch.TableOptimizer(model)
    model[0](torch.tensor([1])).sum().backward()
    optimizer.step()
    model[0](torch.tensor([0])).sum().backward()  # which stays with the original
    other, optimizer = clone((model, optimizer))
    other[1](torch.tensor([1])).sum().backward()
    optimizer.step()
    assert table.get([0, 1]).tolist() == [[0], [-1]]
    close(other[0](torch.arange(2)), torch.tensor([[0], [-1 - 0.5**0.5]]))


@pytest.mark.parametrize("is_table_first", [False, True])
@pytest.mark.parametrize("dense", [torch.optim.SGD, torch.optim.Adam, torch.optim.RMSprop])
@pytest.mark.parametrize("rate", [0.5, 0.01])
def test_beside_a_dense_optimizer_a_table_steps_once(session, is_table_first, dense, rate):
    table = session.ensure("w", 2, 1, init=0, optimizer=mvd.Optimizer("sgd", lr=0.5))
    layer = mvd.torch.Embedding(table)
    optimizers = [dense(layer.parameters(), rate), mvd.torch.TableOptimizer(layer)]
    for _ in range(3):
        layer(torch.tensor(1)).sum().backward()
        for optimizer in optimizers[:: -1 if is_table_first else 1]:
            optimizer.step()
            optimizer.zero_grad()
    assert table.get().tolist() == [[0], [-1.5]]


@pytest.mark.parametrize("way", ["unscale both", "dense first", "plain step", "grad_scale"])
@pytest.mark.parametrize("dense", [torch.optim.SGD, torch.optim.Adam])
def test_beside_a_dense_optimizer_a_gradient_is_unscaled_once(session, dense, way):
    table = session.ensure("w", 2, 1, init=0, optimizer=mvd.Optimizer("sgd", lr=0.5))
    layer, scaler = mvd.torch.Embedding(table), torch.amp.GradScaler("cpu", init_scale=8.0)
    first, second = dense(layer.parameters(), 0.5), mvd.torch.TableOptimizer(layer)
    for factor in (1, torch.inf, 1, 1):
        scaler.scale(layer(torch.tensor(1)).sum() * factor).backward()
        if way == "grad_scale":
            second.param_groups[0]["grad_scale"] = 1 / scaler.get_scale()
        if way == "unscale both":
            scaler.unscale_(second)
            scaler.unscale_(first)
        scaler.step(first)
        if way in ("unscale both", "dense first"):
            scaler.step(second)
        elif factor == 1:
            second.step()
        scaler.update()
        layer.zero_grad(set_to_none=False)
    assert (table.get().tolist(), scaler.get_scale()) == ([[0], [-1.5]], 4)


def test_a_dense_optimizer_loads_what_it_saved_with_no_table_among_its_parameters(session):
    table = session.ensure("w", 3, 2, init=1, optimizer="sgd")
    model = torch.nn.Sequential(mvd.torch.Embedding(table), torch.nn.Linear(2, 1))
    old, new = torch.optim.Adam(model[1].parameters(), 0.5), torch.optim.Adam(model.parameters())
    model(torch.tensor([1])).backward()
    old.step()
    new.load_state_dict(old.state_dict())
    assert new.param_groups[0]["lr"] == 0.5
    for parameter in model[1].parameters():
        close(new.state[parameter], old.state[parameter])


def test_pytorchs_optimizers_step_a_named_table_only_by_its_rule(session):
    layer = mvd.torch.Embedding(session.ensure("w", 2, 1, init=0, optimizer="sgd"))
    layer(torch.tensor(1)).sum().backward()
    torch.optim.SGD(layer.parameters(), 2).step()
    adam = torch.optim.Adam(layer.parameters())
    with pytest.raises(mvd.MismatchError, match="TableOptimizer"):
        adam.step()
    idle = mvd.torch.TableOptimizer(layer)
    with pytest.raises(mvd.InvalidError, match="has not stepped"):
        for _ in range(200):
            layer(torch.tensor(1)).sum().backward()
            adam.step()
    assert not idle.has_stepped
    assert layer.table.get().tolist() == [[0], [-2]]


@pytest.mark.parametrize("kind", ["matrix", "keyed"])
def test_a_table_with_no_init_trains_once_it_is_written(session, kind):
    layer = mvd.torch.Embedding(session.ensure("w", 5, 2, kind=kind, optimizer="sgd"))
    layer(torch.tensor(1)).sum().backward()
    with pytest.raises(mvd.InvalidError, match="init"):
        mvd.torch.TableOptimizer(layer).step()
    layer.table.set(4, 1)
    mvd.torch.TableOptimizer(layer).step()
    assert layer.table[1].all()


def test_the_padding_row_starts_at_zero_and_keeps_what_is_loaded(session):
    table, ids = session.ensure("w", 3, 2, init=mvd.Normal(0, 1)), torch.tensor(1)
    assert not mvd.torch.Embedding(table, padding_idx=1)(ids).any()
    table.set(1, 7)
    assert mvd.torch.Embedding(table, padding_idx=1)(ids).tolist() == [7, 7]


def test_a_full_table_refuses_the_step_of_all(session):
    tables = [
        session.ensure(str(room), room, 2, kind="keyed", init=1, optimizer="sgd") for room in (9, 2)
    ]
    model = torch.nn.ModuleList(map(mvd.torch.Embedding, tables))
    sum(layer(torch.arange(3)).sum() for layer in model).backward()
    with pytest.raises(mvd.FullError):
        mvd.torch.TableOptimizer(model).step()
    assert [len(table) for table in tables] == [0, 0]


@pytest.mark.filterwarnings("ignore")  # that there is no process group
@pytest.mark.parametrize("medium", ["file", "distributed"])
@pytest.mark.parametrize("kind", ["matrix", "keyed"])
@pytest.mark.parametrize("rule", ["rowwise_adagrad", "adam", "ftrl", "torch"])
def test_state_dicts_resume_to_the_bit(session, tmp_path, medium, kind, rule):
    from torch.distributed import checkpoint

    def build(name):
        own = "adagrad" if rule == "torch" else rule
        init = mvd.Normal(0, 1, seed=1)
        layer = mvd.torch.Embedding(
            session.ensure(name, 40, 3, kind=kind, init=init, optimizer=own)
        )
        make = mvd.torch.TableOptimizer
        optimizer = torch.optim.Adagrad(layer.parameters()) if rule == "torch" else make(layer)
        return {"optimizer": optimizer, "model": layer}

    def train(run, ids):
        run["optimizer"].zero_grad()
        run["model"](ids if kind == "matrix" else ids * -(3**35)).square().sum().backward()
        torch.nn.utils.clip_grad_norm_(run["model"].parameters(), 3.0)
        run["optimizer"].step()

    old, new, batches = build("old"), build("new"), torch.randint(30, (4, 9))
    for ids in batches[:3]:
        train(old, ids)
    if medium == "file":
        torch.save({name: each.state_dict() for name, each in old.items()}, tmp_path / "saved")
        for name, state in torch.load(tmp_path / "saved").items():
            new[name].load_state_dict(state)
    else:
        checkpoint.save(old, checkpoint_id=tmp_path)
        checkpoint.load(new, checkpoint_id=tmp_path)
    for run in (old, new):
        train(run, batches[3])
    assert old["model"].table.get().tobytes() == new["model"].table.get().tobytes()


def test_what_version_0_1_saved_still_loads(session):
    table = session.ensure("w", 3, 1, init=1, optimizer=mvd.Optimizer("adam", lr=0.5))
    anchor = torch.zeros((), requires_grad=True)
    layer = mvd.torch.EmbeddingBag.__new__(mvd.torch.EmbeddingBag)
    own = {"table": table, "padding_idx": 0, "mode": "sum", "include_last_offset": False}
    layer.__setstate__({**vars(torch.nn.Module()), **own, "_anchor": anchor, "_pending": []})
    group = {"lr": 0.25, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8}
    optimizer = mvd.torch.TableOptimizer.__new__(mvd.torch.TableOptimizer)
    state = {"defaults": {}, "state": collections.defaultdict(dict), "_users": [[layer]]}
    optimizer.__setstate__({**state, "param_groups": [{**group, "params": [anchor], "lr": 9}]})
    optimizer.load_state_dict({"state": {}, "param_groups": [{**group, "params": [0]}]})
    layer(torch.tensor([[0, 1]])).sum().backward()
    optimizer.step()
    assert table.get()[:, 0].tolist() == pytest.approx([0, 0.75, 1])
