"""Modules with num_embeddings=None."""

import copy
import io

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402
from torch.testing import assert_close  # noqa: E402

import mvd.torch  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:Sparse invariant")
KEYS = {"int": np.arange(12) * -(3**35), "str": np.array([f"k{n}" * n for n in range(12)], object)}
OPTIMIZERS = {
    "adagrad": lambda parameters: torch.optim.Adagrad(parameters, 0.1),
    "momentum": lambda parameters: torch.optim.SGD(parameters, 0.1, momentum=0.5),
}


def keys_for(ids, key_type):
    keys = KEYS[key_type][ids.numpy()]
    return keys.tolist() if key_type == "str" else torch.from_numpy(keys)


def train(layer, optimizer, batches):
    for batch in batches:
        optimizer.zero_grad()
        layer(batch).square().sum().backward()
        nn.utils.clip_grad_norm_(layer.parameters(), 2.0)
        optimizer.step()


@pytest.mark.parametrize("key_type", KEYS)
@pytest.mark.parametrize("rule", OPTIMIZERS)
@pytest.mark.parametrize("mode", [None, "mean", "max"])
def test_it_trains_as_pytorchs_layer_of_the_right_size(key_type, rule, mode):
    name, options = ("EmbeddingBag", {"mode": mode}) if mode else ("Embedding", {})
    padding = KEYS[key_type].tolist()[3]
    ours = getattr(mvd.torch, name)(None, 4, key_type=key_type, padding_idx=padding, **options)
    start = torch.from_numpy(ours.table.get(KEYS[key_type]))
    start[3] = 0
    theirs = getattr(nn, name).from_pretrained(start, freeze=False, padding_idx=3, **options)
    batches = torch.randint(12, (5, 2, 3), generator=torch.Generator().manual_seed(0))
    train(theirs, OPTIMIZERS[rule](theirs.parameters()), batches)
    train(ours, OPTIMIZERS[rule](ours.parameters()), [keys_for(x, key_type) for x in batches])
    every = torch.arange(12)[:, None]
    assert_close(ours(keys_for(every, key_type)), theirs(every))
    assert (ours.num_embeddings, padding in ours.table) == (None, False)


def test_pytorchs_seed_and_init_decide_what_new_keys_start_as():
    def built(seed, init=lambda weight: None):
        torch.manual_seed(seed)
        layer = mvd.torch.Embedding(None, 50)
        init(layer.weight)
        return layer(torch.arange(400))

    assert built(1).equal(built(1))
    assert not built(1).equal(built(2))
    assert built(1).std().item() == pytest.approx(1, abs=0.03)
    narrow = built(1, lambda weight: nn.init.normal_(weight, 3, 0.1))
    assert (narrow.mean().item(), narrow.std().item()) == pytest.approx((3, 0.1), abs=0.01)
    even = built(1, lambda weight: weight.data.uniform_(-2, -1))
    assert (even.min().item(), even.max().item()) == pytest.approx((-2, -1), abs=0.01)
    assert built(1, nn.init.ones_).eq(1).all()
    with pytest.raises(TypeError, match="num_embeddings=None"):
        mvd.torch.Embedding(5, 2, key_type="str")


@pytest.mark.parametrize("key_type", KEYS)
def test_copies_and_state_dicts_go_on_the_same_with_keys_that_are_yet_to_come(key_type):
    def built():
        layer = mvd.torch.EmbeddingBag(None, 3, key_type=key_type, evict=mvd.Evict(50))
        return layer, torch.optim.Adam(layer.parameters())

    def through_a_file(value, **options):
        torch.save(value, file := io.BytesIO())
        return torch.load(io.BytesIO(file.getvalue()), **options)

    early, late = (keys_for(torch.arange(count)[None], key_type) for count in (6, 12))
    old, new = built(), built()
    train(*old, [early, early])
    for other in (copy.deepcopy(old[0]), through_a_file(old[0], weights_only=False)):
        assert other(late).equal(old[0](late))
    for saved, loaded in zip(old, new, strict=True):
        loaded.load_state_dict(through_a_file(saved.state_dict()))
    for run in (old, new):
        train(*run, [late])
    assert new[0](late).equal(old[0](late))


@pytest.mark.parametrize("key_type", KEYS)
def test_loading_weights_keeps_the_optimizers_state(key_type):
    ours = mvd.torch.Embedding(None, 3, key_type=key_type)
    everything, ids = keys_for(torch.arange(12), key_type), torch.arange(5)
    theirs = nn.Embedding.from_pretrained(ours(everything).detach(), freeze=False, sparse=True)
    for layer, batch in ((ours, keys_for(ids, key_type)), (theirs, ids)):
        optimizer = OPTIMIZERS["adagrad"](layer.parameters())
        train(layer, optimizer, [batch])
        best = copy.deepcopy(layer.state_dict())
        train(layer, optimizer, [batch, batch])
        layer.load_state_dict(best)
        train(layer, optimizer, [batch])
    assert_close(ours(everything), theirs.weight)


@pytest.mark.parametrize("key_type", KEYS)
def test_max_norm_holds_for_keys_with_no_row(key_type):
    ids = torch.tensor([3, 1, 3, 4])
    keys = keys_for(ids, key_type)
    waiting = mvd.torch.Embedding(None, 9, key_type=key_type, max_norm=0.1, admit_after=2)
    for _ in range(3):
        assert_close(waiting(keys).norm(dim=1), torch.full([4], 0.1))
    assert len(waiting.table) == 0

    ours = mvd.torch.Embedding(None, 9, key_type=key_type, max_norm=0.1)
    start = torch.from_numpy(ours.table.get(KEYS[key_type]))
    theirs = nn.Embedding.from_pretrained(start, freeze=False, max_norm=0.1)
    with torch.no_grad():
        assert_close(ours(keys), theirs(ids))
    assert len(ours.table) == 0
    for layer, batch in ((ours, keys), (theirs, ids)):
        train(layer, torch.optim.SGD(layer.parameters(), 0.01), [batch, batch])
    assert_close(ours(keys), theirs(ids))


def test_keys_wait_for_their_rows_but_not_when_they_are_loaded():
    layer, other = (mvd.torch.Embedding(None, 2, key_type="str", admit_after=3) for _ in range(2))
    optimizer = OPTIMIZERS["momentum"](layer.parameters())
    train(layer, optimizer, [["often", "once"], ["often"], ["often"], ["often"]])
    other.load_state_dict(layer.state_dict())
    for each in (layer, other, copy.deepcopy(layer)):
        assert list(each.table) == ["often"]
        assert each("often").equal(layer("often"))


def test_a_collection_takes_strings_also_when_it_is_compiled():
    bags = {name: mvd.torch.EmbeddingBag(None, 2, key_type="str") for name in "ab"}
    both = mvd.torch.EmbeddingBagCollection(bags)
    features = {"a": [["x"], ["y"]], "b": (["x", "z", "w"], torch.tensor([0, 2]))}
    expected = torch.cat([bags["a"](features["a"]), bags["b"](*features["b"])], 1)
    flat = ["x", "y", "x", "z", "w"], torch.tensor([0, 1, 2, 4, 5])
    assert_close(both(features), expected)
    assert_close(torch.compile(both, backend="eager")(*flat), expected)
    optimizer = torch.optim.SGD(both.parameters(), 1)
    both(*flat).sum().backward()
    optimizer.step()
    assert [list(bag.table) for bag in bags.values()] == [["x", "y"], ["w", "x", "z"]]
    with pytest.raises(mvd.InvalidError, match="strings"):
        bags["a"](torch.tensor([[1]]))
