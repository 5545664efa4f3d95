#!/usr/bin/env python3
"""Time the embedding step of a DLRM: 26 tables in, one matrix out, backward pass and optimizer.

The peer is FBGEMM's table-batched embedding. The tables' sizes run from 3 rows to 64 MB, evenly
on a log scale as those of Criteo's fields roughly do, and the ids follow Zipf's law.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import peers
import torch
from torch import Tensor

import mvd
import mvd.torch

TABLES = 26
RATE = 0.01

Step = Callable[[Tensor, Tensor, Tensor], Tensor]


def mvd_step(session: mvd.Session, sizes: list[int], cols: int, rule: str) -> Step:
    optimizer = mvd.Optimizer(rule, lr=RATE)
    tables = [
        session.ensure(
            f"{rule}.{cols}.{at}", rows, cols, init=1, optimizer=optimizer, lifetime="job"
        )
        for at, rows in enumerate(sizes)
    ]
    model = mvd.torch.EmbeddingBagCollection(
        {str(at): mvd.torch.EmbeddingBag(table, mode="sum") for at, table in enumerate(tables)}
    )
    stepper = mvd.torch.TableOptimizer(model)

    def step(ids: Tensor, offsets: Tensor, gradient: Tensor) -> Tensor:
        pooled: Tensor = model(ids, offsets)
        torch.autograd.backward(pooled, gradient)
        stepper.step()
        stepper.zero_grad()
        return pooled

    return step


def fbgemm_step(sizes: list[int], cols: int, rule: str) -> Step:
    peers.bind_fbgemm_to_pytorch()
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as batched

    model: Any = batched.SplitTableBatchedEmbeddingBagsCodegen(
        [(rows, cols, batched.EmbeddingLocation.HOST, batched.ComputeDevice.CPU) for rows in sizes],
        optimizer=batched.OptimType[f"EXACT_{rule.upper()}"],
        learning_rate=RATE,
        eps=1e-10,
        stochastic_rounding=False,
    )
    peers.check_huge_pages(model.weights_host.detach().fill_(1))

    def step(ids: Tensor, offsets: Tensor, gradient: Tensor) -> Tensor:
        pooled: Tensor = model(ids, offsets)
        torch.autograd.backward(pooled, gradient)
        return pooled

    return step


def zipf_ids(sizes: list[int], count: int) -> Tensor:
    rows = torch.tensor(sizes)[:, None]
    ranks = (rows.double().log1p() * torch.rand(len(sizes), count)).exp().long()
    return (ranks * 2_654_435_761 % rows).flatten()


def compare(steps: list[Step], sizes: list[int], cols: int, batch: int, per_bag: int) -> str:
    offsets = torch.arange(TABLES * batch + 1) * per_bag
    gradient = torch.rand(batch, TABLES * cols) + 0.5
    times: list[list[float]] = [[], []]
    for _ in range(9):
        first, *others = [zipf_ids(sizes, batch * per_bag) for _ in range(3 + 2048 // batch)]
        results = []
        for step, taken in zip(steps, times, strict=True):
            time.sleep(0.01)  # for the other's threads to stop spinning
            step(first, offsets, gradient)
            start = time.perf_counter()
            for ids in others:
                pooled = step(ids, offsets, gradient)
            taken.append((time.perf_counter() - start) / len(others))
            results.append(pooled.detach())
        torch.testing.assert_close(*results, atol=0.05, rtol=0.005)
    ratio = statistics.median(peer / own for own, peer in zip(*times, strict=True))
    return f"{statistics.median(times[0]) * 1e6:7.0f} us {ratio:5.2f}x FBGEMM"


def compare_one_module(threads: int) -> None:
    layers = mvd.torch.EmbeddingBag, torch.nn.EmbeddingBag
    bags = [layer(1 << 20, 64, mode="sum", sparse=True) for layer in layers]
    peers.check_huge_pages(bags[1].weight.detach())
    optimizers = [torch.optim.SGD(bag.parameters(), RATE) for bag in bags]
    gradient = torch.rand(128, 64)
    for per_bag in 1, 8:
        times: list[list[float]] = [[], []]
        for _ in range(41):
            batches = torch.randint(1 << 20, (20, 128, per_bag))
            for bag, optimizer, taken in zip(bags, optimizers, times, strict=True):
                start = time.perf_counter()
                for ids in batches:
                    torch.autograd.backward(bag(ids), gradient)
                    optimizer.step()
                    optimizer.zero_grad()
                taken.append((time.perf_counter() - start) / len(batches))
        ratio = statistics.median(peer / own for own, peer in zip(*times, strict=True))
        own = statistics.median(times[0]) * 1e6
        print(f"{threads} threads, one module, 128 x {per_bag} {own:5.0f} us {ratio:5.2f}x PyTorch")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    threads = parser.parse_args().threads
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    session = mvd.connect(threads=threads)
    for cols, rule in (16, "sgd"), (64, "sgd"), (64, "rowwise_adagrad"):
        most = (16 << 20) // cols
        sizes = [round(3 * (most / 3) ** (at / (TABLES - 1))) for at in range(TABLES)]
        steps = [mvd_step(session, sizes, cols, rule), fbgemm_step(sizes, cols, rule)]
        for batch, per_bag in (128, 1), (128, 8), (2048, 1), (2048, 8):
            result = compare(steps, sizes, cols, batch, per_bag)
            print(f"{threads} threads, {cols} {rule:16}{batch:5} x {per_bag} {result}", flush=True)
    compare_one_module(threads)


if __name__ == "__main__":
    main()
