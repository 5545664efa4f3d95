"""Trains one model in the way that its argument names, and checks it against one plain process.

Run it as its ranks are run. It prints a digest of the weights.
"""

import copy
import os
import sys
import tempfile
import time
import warnings
import zlib

import pytest
import torch
from torch import distributed, nn

import mvd.torch

torch.sparse.check_sparse_tensor_invariants.disable()
STEPS, RANKS = 4, 2


class Model(nn.Module):
    def __init__(self, layers, has_head=True):
        super().__init__()
        self.users, self.items = layers.Embedding(12, 4, 0), layers.EmbeddingBag(12, 4)
        nn.init.uniform_(self.items.weight).data.mul_(0.5)
        self.head = nn.Linear(4, 1) if has_head else nn.Identity()

    def forward(self, batch):
        return (self.head(self.users(batch[:, 0]) * self.items(batch[:, 1:])) - 1).square().mean()


def built(layers, seed=0, **options):
    torch.manual_seed(seed)
    return Model(layers, **options)


def batches():
    return torch.randint(12, (STEPS, 8, 4), generator=torch.Generator().manual_seed(1))


def optimizer_of(model):
    return torch.optim.Adagrad(model.parameters(), 0.1, initial_accumulator_value=0.01)


def train(model, backward):
    optimizer = optimizer_of(model)
    for batch in batches():
        optimizer.zero_grad()
        backward(batch)
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        optimizer.step()


def check(model, **options):
    plain = built(nn, **options)
    train(plain, lambda batch: plain(batch).backward())
    ours = {name: values.clone() for name, values in model.state_dict().items()}
    torch.testing.assert_close(ours, dict(plain.state_dict()))
    digest = zlib.crc32(b"".join(values.numpy().tobytes() for values in ours.values()))
    os.write(1, b"digest %d\n" % digest)


def under_ddp(model, is_copied=False, **options):
    rank, wrapped = distributed.get_rank(), nn.parallel.DistributedDataParallel(model)
    wrapped = copy.deepcopy(wrapped) if is_copied else wrapped

    def backward(batch):
        first, second = batch[rank::RANKS].chunk(2)
        with wrapped.no_sync():
            (wrapped(first) / 2).backward()
        (wrapped.forward(second) / 2).backward()

    train(wrapped, backward)
    check(wrapped.module, **options)


def with_string_keys():
    """Each rank has another seed, and one key of its own."""
    rank = distributed.get_rank()
    torch.manual_seed(rank)
    layer = mvd.torch.EmbeddingBag(None, 2, mode="sum", key_type="str")
    model, keys = nn.parallel.DistributedDataParallel(layer), ["both", "rank 0", "rank 1"]
    before = layer.table.get(keys)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    model([["both", f"rank {rank}"]]).sum().backward()
    optimizer.step()
    assert list(layer.table) == keys
    assert (before - layer.table.get(keys))[:, 0].tolist() == pytest.approx([1, 0.5, 0.5])


def swap_weights(layer):
    """Rank 0 is quick to put the old ones back, and then writes while the other still reads."""
    rank, ids = distributed.get_rank(), torch.arange(12)
    before, layer.weight.data = layer.weight.data, torch.ones(12, 4)
    time.sleep(0.3 * rank)
    assert layer(ids).eq(1).all()
    layer.weight.data = before
    assert layer(ids).equal(before.clone())
    mvd.torch._private._GRACE = 0
    if rank == 0:
        distributed.barrier()
        nn.init.zeros_(layer.weight)
        distributed.barrier()
        return
    distributed.barrier()
    distributed.barrier()
    with pytest.raises(mvd.InvalidError, match="still looking up"):
        layer(ids)


def ddp():
    distributed.init_process_group("gloo")
    rank = distributed.get_rank()
    if rank == 0:
        built(mvd.torch, 5)  # which is no other rank's
    model = built(mvd.torch, rank)
    next_number = torch.rand(())
    built(nn, rank)
    assert next_number == torch.rand(())
    under_ddp(model)
    under_ddp(built(mvd.torch, rank, has_head=False), has_head=False)
    under_ddp(copy.deepcopy(built(mvd.torch)) if rank == 0 else copy.deepcopy(model))
    under_ddp(built(mvd.torch), is_copied=True)
    model(batches()[0]).backward()
    with pytest.raises(mvd.InvalidError, match="each would step it"):
        distributed.all_reduce(model.users.weight.grad)
    with_string_keys()
    swap_weights(model.users)
    distributed.destroy_process_group()


def averaged(model=None):
    model = model or built(mvd.torch)
    with mvd.connect().join() as group:
        assert group.size == RANKS

        def backward(batch):
            model(batch[group.rank :: RANKS]).backward()
            mvd.torch.average_gradients(model.parameters(), group)

        mvd.torch.broadcast_parameters(model.parameters(), group)
        train(model, backward)
        check(model)


def spawned_rank(rank, store):
    early = built(mvd.torch, rank)
    distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    under_ddp(early)
    averaged()
    distributed.destroy_process_group()


def spawn():
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(spawned_rank, (f"{folder}/store",), RANKS)


def lightning():
    import pytorch_lightning

    class Module(pytorch_lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = built(mvd.torch)

        def training_step(self, batch):
            return self.model(batch[self.global_rank :: RANKS])

        def configure_optimizers(self):
            return optimizer_of(self)

    module = Module()
    trainer = pytorch_lightning.Trainer(
        accelerator="cpu",
        devices=RANKS,
        strategy="ddp",
        max_epochs=1,
        gradient_clip_val=0.5,
        use_distributed_sampler=False,
        logger=False,
        enable_progress_bar=False,
    )
    trainer.fit(module, torch.utils.data.DataLoader(batches(), batch_size=None))
    check(module.model)
    check(Module.load_from_checkpoint(trainer.checkpoint_callback.best_model_path).model)


def accelerate():
    from accelerate import Accelerator

    accelerator, model = Accelerator(cpu=True), built(mvd.torch)
    wrapped, optimizer = accelerator.prepare(model, optimizer_of(model))
    for step, batch in enumerate(batches()):
        if step == 2:
            accelerator.save_state("state")
            accelerator.wait_for_everyone()
            accelerator.backward(wrapped(batch))
            optimizer.step()
            accelerator.load_state("state")
        optimizer.zero_grad()
        accelerator.backward(wrapped(batch[accelerator.process_index :: RANKS]))
        accelerator.clip_grad_norm_(wrapped.parameters(), 0.5)
        optimizer.step()
    check(model)
    accelerator.end_training()


def hogwild_child(model, row):
    optimizer = torch.optim.Adagrad(model.parameters(), 1)
    model(torch.tensor([0, row])).sum().backward()
    optimizer.step()


def hogwild():
    for method in ("fork", "spawn"):
        model = mvd.torch.Embedding.from_pretrained(torch.zeros(3, 1), freeze=False).share_memory()
        context = torch.multiprocessing.get_context(method)
        children = [context.Process(target=hogwild_child, args=(model, row)) for row in (1, 2)]
        for child in children:
            child.start()
        for child in children:
            child.join()
        expected = torch.tensor([[-1 - 0.5**0.5], [-1], [-1]])
        torch.testing.assert_close(model(torch.arange(3)), expected)


def late_rank():
    """Rank 0 moves on from the first table just before the other rank asks for that."""
    group, ensure = mvd.connect().join(), mvd.torch._private._ensure

    def ensure_late(*arguments):
        group.barrier()
        group.barrier()
        return ensure(*arguments)

    if group.rank == 0:
        group.barrier()
    else:
        mvd.torch._private._ensure = ensure_late
    layer = mvd.torch.Embedding(None, 2)
    if group.rank == 0:
        assert not layer.table.name.endswith(".0")
        layer.table.set([7], [[1, 2]])
        group.barrier()
    assert layer(torch.tensor(7)).tolist() == [1, 2]
    group.barrier()


def unsynchronised():
    group = mvd.connect().join()
    torch.manual_seed(group.rank)
    model = mvd.torch.Embedding(3, 2)
    model.weight.data.mul_(2)
    optimizer = torch.optim.SGD(model.parameters(), 1)
    model(torch.tensor(0)).sum().backward()
    for _ in range(1 + 2 * group.rank):
        optimizer.step()
    group.barrier()
    torch.manual_seed(0)
    expected = torch.randn(3, 2) * 2 - torch.tensor([[4], [0], [0]])
    torch.testing.assert_close(model(torch.arange(3)), expected)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    globals()[sys.argv[1]]()
