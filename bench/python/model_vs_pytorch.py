#!/usr/bin/env python3
"""Time a whole training step of a click-through model, with its tables in mvd and in PyTorch.

The model is a small DLRM: a network over the dense features, pooled tables, the dot products of all
those, and a network on top. The two take the same steps, and their losses are compared.
"""

import argparse
import copy
import itertools
import statistics
import time
from typing import Any

import peers
import torch
from torch import Tensor, nn

import mvd
import mvd.torch

DENSE_FEATURES = 13
RATE = 0.01
OPTIMIZERS: dict[str, Any] = {"sgd": torch.optim.SGD, "adagrad": torch.optim.Adagrad}

Batch = tuple[Tensor, Tensor, Tensor]  # dense features, ids by table, labels


def network(*widths: int) -> nn.Sequential:
    layers: list[nn.Module] = []
    for inputs, outputs in itertools.pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


class Dense(nn.Module):
    def __init__(self, tables: int, cols: int) -> None:
        super().__init__()
        self.pairs = torch.triu_indices(tables + 1, tables + 1, 1)
        self.bottom = network(DENSE_FEATURES, 512, 256, cols)
        self.top = network(cols + self.pairs.shape[1], 512, 256, 1)

    def forward(self, features: Tensor, pooled: list[Tensor]) -> Tensor:
        vectors = torch.stack([self.bottom(features), *pooled], 1)
        products = (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]
        logits: Tensor = self.top(torch.cat([vectors[:, 0], products], 1))
        return logits.squeeze(1)


class Trainer:
    def __init__(self, dense: Dense, bags: nn.ModuleList, of_bags: torch.optim.Optimizer) -> None:
        self.dense, self.bags = copy.deepcopy(dense), bags
        self.optimizers = [of_bags, torch.optim.SGD(self.dense.parameters(), lr=RATE)]

    def step(self, batch: Batch) -> float:
        features, ids, labels = batch
        logits = self.dense(features, [bag(own) for bag, own in zip(self.bags, ids, strict=True)])
        loss = nn.functional.binary_cross_entropy_with_logits(logits, labels)
        torch.autograd.backward(loss)
        for optimizer in self.optimizers:
            optimizer.step()
            optimizer.zero_grad()
        return loss.item()


def make_trainers(options: argparse.Namespace, session: mvd.Session, rule: str) -> list[Trainer]:
    ours, theirs = nn.ModuleList(), nn.ModuleList()
    for number in range(options.tables):
        weights = torch.randn(options.rows, options.cols) / 100
        peers.check_huge_pages(weights)
        table = session.ensure(
            f"{rule}{number}",
            options.rows,
            options.cols,
            optimizer=mvd.Optimizer(rule, lr=RATE),
            lifetime="job",
        )
        table.set(..., weights)
        ours.append(mvd.torch.EmbeddingBag(table, mode="sum"))
        theirs.append(nn.EmbeddingBag.from_pretrained(weights, False, mode="sum", sparse=True))
    dense = Dense(options.tables, options.cols)
    return [
        Trainer(dense, ours, mvd.torch.TableOptimizer(ours)),
        Trainer(dense, theirs, OPTIMIZERS[rule](theirs.parameters(), lr=RATE)),
    ]


def compare(options: argparse.Namespace, trainers: list[Trainer], rule: str, per_bag: int) -> None:
    times: list[list[float]] = [[], []]
    for _ in range(options.rounds):
        batch = (
            torch.rand(options.batch, DENSE_FEATURES),
            torch.randint(options.rows, (options.tables, options.batch, per_bag)),
            torch.rand(options.batch).round(),
        )
        losses = []
        for trainer, taken in zip(trainers, times, strict=True):
            start = time.perf_counter()
            losses.append(trainer.step(batch))
            taken.append(time.perf_counter() - start)
        torch.testing.assert_close(*losses, atol=1e-3, rtol=0)
    ratio = statistics.median(peer / own for own, peer in zip(*times, strict=True))
    milliseconds = statistics.median(times[0]) * 1e3
    print(f"{rule:8}{per_bag:3} ids a bag {milliseconds:6.1f} ms {ratio:5.2f}x PyTorch", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tables", type=int, default=8)
    parser.add_argument("--rows", type=int, default=1 << 18)
    parser.add_argument("--cols", type=int, default=64)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--ids-per-bag", type=int, nargs="+", default=[1, 16])
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=41)
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(options.threads)
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    session = mvd.connect(threads=options.threads)
    for rule in OPTIMIZERS:
        trainers = make_trainers(options, session, rule)
        for per_bag in options.ids_per_bag:
            compare(options, trainers, rule, per_bag)


if __name__ == "__main__":
    main()
