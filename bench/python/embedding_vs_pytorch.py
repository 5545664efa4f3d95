#!/usr/bin/env python3
"""Time pooled lookup, and a whole training step, in mvd, PyTorch and FBGEMM, in turns.

Needs PyTorch, and times FBGEMM if it is installed. docs/performance.md has versions that match.
Each contender works on the same batches, and the results are compared before any is timed.
"""

import argparse
import importlib.util
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

import peers
import torch
from torch import Tensor

import mvd

RATE = 0.01

Contender = Callable[[Tensor], Tensor]  # from a batch's ids to its pooled rows


@dataclass
class Work:
    weights: Tensor
    offsets: Tensor
    gradient: Tensor
    optimizer: str  # empty for lookup alone


def with_mvd(work: Work, session: mvd.Session) -> Contender:
    optimizer = mvd.Optimizer(work.optimizer, lr=RATE) if work.optimizer else None
    rows, cols = work.weights.shape
    table = session.ensure("bags", rows, cols, optimizer=optimizer, lifetime="job")
    table.set(..., work.weights)
    offsets, gradient = work.offsets.numpy(), work.gradient.numpy()

    def train(ids: Tensor) -> Tensor:
        members = ids.numpy()
        pooled = mvd.pool(table, members, offsets)
        if work.optimizer:
            mvd.pool_step(table, members, offsets, gradient)
        return torch.from_numpy(pooled)

    return train


def pytorch(work: Work) -> Contender | None:
    peers.check_huge_pages(work.weights)
    if not work.optimizer:
        return lambda ids: torch.nn.functional.embedding_bag(
            ids, work.weights, work.offsets, mode="sum", include_last_offset=True
        )
    kinds = {"sgd": "SGD", "adagrad": "Adagrad", "adam": "SparseAdam"}
    if work.optimizer not in kinds:
        return None
    bag = torch.nn.EmbeddingBag.from_pretrained(
        work.weights.clone(), freeze=False, mode="sum", sparse=True, include_last_offset=True
    )
    optimizer = getattr(torch.optim, kinds[work.optimizer])(bag.parameters(), lr=RATE)

    def train(ids: Tensor) -> Tensor:
        optimizer.zero_grad()
        pooled: Tensor = bag(ids, work.offsets)
        torch.autograd.backward(pooled, work.gradient)
        optimizer.step()
        return pooled.detach()

    return train


def fbgemm(work: Work) -> Contender | None:
    """On the CPU it has no Adam."""
    if importlib.util.find_spec("fbgemm_gpu") is None or work.optimizer == "adam":
        return None
    peers.bind_fbgemm_to_pytorch()
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    table = (*work.weights.shape, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
    kind = tbe.OptimType["EXACT_" + (work.optimizer or "sgd").upper()]
    bag = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [table], optimizer=kind, learning_rate=RATE, eps=1e-10, stochastic_rounding=False
    )
    bag.split_embedding_weights()[0].copy_(work.weights)
    peers.check_huge_pages(bag.split_embedding_weights()[0])

    def train(ids: Tensor) -> Tensor:
        with torch.set_grad_enabled(bool(work.optimizer)):
            pooled: Tensor = bag(ids, work.offsets)
        if work.optimizer:
            torch.autograd.backward(pooled, work.gradient)
        return pooled.detach()

    return train


def draw_ids(options: argparse.Namespace, batches: int) -> list[Tensor]:
    shape = (batches, options.bags * options.bag_size)
    if options.ids == "uniform":
        return list(torch.randint(options.rows, shape))
    # Zipf's law with exponent 1, and the hot rows scattered.
    ranks = (options.rows ** torch.rand(shape, dtype=torch.float64)).long()
    return list(ranks * 1_000_000_007 % options.rows)


def ids_per_second(contender: Contender, batches: list[Tensor]) -> float:
    time.sleep(0.02)  # until the threads of the contender before have stopped spinning
    contender(batches[-1])
    start = time.perf_counter()
    for ids in batches[:-1]:
        contender(ids)
    return sum(len(ids) for ids in batches[:-1]) / (time.perf_counter() - start)


def compare(options: argparse.Namespace, work: Work, threads: int) -> None:
    torch.set_num_threads(threads)
    session = mvd.connect(threads=threads)
    ours = with_mvd(work, session)
    made = {"PyTorch": pytorch(work), "FBGEMM": fbgemm(work)}
    rivals = {name: peer for name, peer in made.items() if peer is not None}
    for ids in draw_ids(options, 1) * 3:
        pooled = ours(ids)
        for peer in rivals.values():
            torch.testing.assert_close(pooled, peer(ids), atol=1e-3, rtol=1e-3)

    rates: list[float] = []
    ratios: dict[str, list[float]] = {name: [] for name in rivals}
    for _ in range(options.rounds):
        batches = draw_ids(options, 17 if work.optimizer else 65)
        rates.append(ids_per_second(ours, batches))
        for name, peer in rivals.items():
            ratios[name].append(rates[-1] / ids_per_second(peer, batches))
    session.remove("bags")
    against = "".join(f"  {statistics.median(of):5.2f}x {name}" for name, of in ratios.items())
    rate = statistics.median(rates) / 1e6
    print(f"{work.optimizer or 'lookup':16}{threads} threads {rate:6.1f} M ids/s{against}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1 << 20)
    parser.add_argument("--cols", type=int, default=64)
    parser.add_argument("--bags", type=int, default=256)
    parser.add_argument("--bag-size", type=int, default=32)
    parser.add_argument("--ids", choices=["uniform", "zipf"], default="uniform")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=41)
    every = ["lookup", "sgd", "adagrad", "rowwise_adagrad", "adam"]
    parser.add_argument("--work", choices=every, nargs="+", default=every)
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    weights = torch.randn(options.rows, options.cols)
    offsets = torch.arange(options.bags + 1) * options.bag_size
    gradient = torch.rand(options.bags, options.cols) + 0.5  # far from 0, where the eps differ
    for name in options.work:
        for threads in options.threads:
            work = Work(weights, offsets, gradient, "" if name == "lookup" else name)
            compare(options, work, threads)


if __name__ == "__main__":
    main()
