import pytest

import mvd

torch = pytest.importorskip("torch")
pytest.importorskip("mvd.torch")
torch.sparse.check_sparse_tensor_invariants.disable()
nn = torch.nn

BATCH = 6


def bags_of(layers, **last):
    torch.manual_seed(0)
    shared = layers.EmbeddingBag(9, 4, mode="sum")
    return {
        "query": shared,
        "user": layers.EmbeddingBag(9, 7, mode="sum", padding_idx=3, include_last_offset=True),
        "title": shared,
        "tags": layers.EmbeddingBag(9, 2, **{"mode": "mean", **last}),
    }


def features_for(bags):
    features = {}
    for name, bag in bags.items():
        ends = torch.cat([torch.zeros(1, dtype=torch.long), torch.randint(4, (BATCH,)).cumsum(0)])
        features[name] = torch.randint(9, (ends[-1],)), ends[: BATCH + bag.include_last_offset]
    return features


def joined(features):
    ids, starts, total = [], [], 0
    for own, offsets in features.values():
        ids.append(own)
        starts.append(offsets[:BATCH] + total)
        total += len(own)
    return torch.cat(ids), torch.cat([*starts, torch.tensor([total])])


def train_both(ours, model, theirs, call):
    optimizers = [torch.optim.Adagrad(each.parameters(), 0.1) for each in (ours, theirs)]
    for step in range(4):
        for each in (ours, theirs):
            each["user"].requires_grad_(step != 2)
        features = features_for(theirs)
        results = call(model, features), torch.cat([theirs[n](*features[n]) for n in theirs], 1)
        torch.testing.assert_close(*results)
        gradient = torch.rand_like(results[0]) + 0.5
        for result, optimizer in zip(results, optimizers, strict=True):
            optimizer.zero_grad()
            result.backward(gradient)
            optimizer.step()
    torch.testing.assert_close(dict(ours.state_dict()), dict(theirs.state_dict()), check_dtype=True)


CALLS = {"joined": lambda model, given: model(*joined(given)), "dict": lambda model, x: model(x)}


@pytest.mark.parametrize("last", [{}, {"mode": "max"}])
@pytest.mark.parametrize("form", CALLS)
def test_it_trains_as_its_bags_would(form, last):
    ours = mvd.torch.EmbeddingBagCollection(bags_of(mvd.torch, **last))
    train_both(ours, ours, nn.ModuleDict(bags_of(nn, **last)), CALLS[form])


@pytest.mark.parametrize("way", ["hook", "subclass"])
@pytest.mark.parametrize("form", CALLS)
def test_a_bag_that_does_more_is_called(form, way):
    def halved(layers):
        class Halved(layers.EmbeddingBag):
            def forward(self, *arguments):
                return super().forward(*arguments) / 2

        bags = bags_of(layers)
        if way == "hook":
            bags["tags"].register_forward_hook(lambda module, inputs, output: output / 2)
        return bags if way == "hook" else {**bags, "tags": Halved(9, 2)}

    ours = mvd.torch.EmbeddingBagCollection(halved(mvd.torch))
    train_both(ours, ours, nn.ModuleDict(halved(nn)), CALLS[form])


@pytest.mark.filterwarnings("ignore")  # of PyTorch's own
@pytest.mark.parametrize("form", CALLS)
def test_it_compiles_as_one_graph(form):
    ours = mvd.torch.EmbeddingBagCollection(bags_of(mvd.torch))
    torch.compiler.reset()
    compiled = torch.compile(ours, fullgraph=True, backend="aot_eager")
    train_both(ours, compiled, nn.ModuleDict(bags_of(nn)), CALLS[form])


@pytest.mark.filterwarnings("ignore")
def test_single_modules_compile_as_one_graph():
    results = []
    for layers in (mvd.torch, nn):
        torch.manual_seed(0)
        modules = nn.ModuleList([layers.Embedding(9, 3, 1), layers.EmbeddingBag(9, 3, mode="max")])

        def loss(ids, modules=modules):
            return (modules[0](ids).sum(1) * modules[1](ids)).sum()

        run = torch.compile(loss, fullgraph=True, backend="aot_eager") if layers is not nn else loss
        for _ in range(2):
            run(torch.randint(9, (4, 2))).backward()
            torch.optim.SGD(modules.parameters(), 0.1).step()
        results.append([each.detach().clone() for each in modules.parameters()])
    torch.testing.assert_close(*results)


def test_it_is_one_node_and_takes_sample_weights():
    bags = bags_of(mvd.torch, mode="sum")
    ids, offsets = torch.randint(3, (8,)), torch.arange(9)
    model, factors = mvd.torch.EmbeddingBagCollection(bags), torch.rand(8)
    result = model(ids, offsets, factors)
    assert {type(node).__name__ for node, _ in result.grad_fn.next_functions} == {"AccumulateGrad"}
    torch.testing.assert_close(result[1, -2:], factors[7] * bags["tags"].weight[ids[7]])
    torch.testing.assert_close(model(ids, offsets, factors.requires_grad_()), result)


def test_bad_input_is_named():
    model = mvd.torch.EmbeddingBagCollection(bags_of(mvd.torch))
    ids, one = torch.zeros(4, dtype=torch.long), torch.zeros(1, 1, dtype=torch.long)
    for arguments, cause in [
        ((ids, torch.arange(4)), "4 features"),
        ((ids, torch.tensor([0, 1, 2, 3, 3])), "end at"),
        ((ids, torch.tensor([0, 2, 1, 3, 4])), "must rise"),
        ((ids + 9, torch.arange(5)), "9"),
        (({"query": one},), "expected the features"),
        (({**dict.fromkeys(model, one), "tags": one.expand(2, 1)},), "differ in their bags"),
    ]:
        with pytest.raises(mvd.InvalidError, match=cause):
            model(*arguments)
    with pytest.raises(TypeError, match="EmbeddingBag"):
        mvd.torch.EmbeddingBagCollection({"plain": nn.EmbeddingBag(2, 2)})
