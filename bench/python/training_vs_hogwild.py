#!/usr/bin/env python3
"""Time training through mvd.torch with Adam against PyTorch's Hogwild with SparseAdam, in turns.

Each worker is a process with one thread. Hogwild shares the weights, and no optimizer state.
"""

import argparse
import multiprocessing
import statistics
import time

import peers
import torch

import mvd
import mvd.torch

STEPS = 20


def work(
    options: argparse.Namespace, table: mvd.Table, weights: torch.Tensor, group: mvd.Group
) -> None:
    torch.manual_seed(group.rank)
    ours = mvd.torch.EmbeddingBag(table, mode="sum")
    theirs = torch.nn.EmbeddingBag(
        options.rows, options.cols, mode="sum", sparse=True, _weight=weights
    )
    contenders = (
        (ours, mvd.torch.TableOptimizer(ours)),
        (theirs, torch.optim.SparseAdam(theirs.parameters())),
    )
    gradient = torch.rand(options.bags, options.cols) + 0.5

    def seconds(bag: torch.nn.Module, optimizer: torch.optim.Optimizer) -> float:
        batches = list(torch.randint(options.rows, (STEPS, options.bags, options.bag_size)))
        group.barrier()
        start = time.perf_counter()
        for ids in batches:
            optimizer.zero_grad()
            bag(ids).backward(gradient)
            optimizer.step()
        return float(group.allreduce(time.perf_counter() - start, "max"))

    # The first turns bring in the state's pages.
    turns = [[seconds(*each) for each in contenders] for _ in range(5 + options.rounds)][5:]
    if group.rank == 0:
        ratio = statistics.median(peer / own for own, peer in turns)
        ids = group.size * STEPS * options.bags * options.bag_size
        rate = ids / statistics.median(own for own, _ in turns) / 1e6
        print(f"{group.size} workers: {ratio:.1f}x PyTorch, {rate:.1f} M ids/s", flush=True)


def worker(options: argparse.Namespace, weights: torch.Tensor, rank: int, ranks: int) -> None:
    with mvd.connect(threads=1) as session:
        work(options, session.open("bags"), weights, session.join(rank, ranks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1 << 20)
    parser.add_argument("--cols", type=int, default=64)
    parser.add_argument("--bags", type=int, default=256)
    parser.add_argument("--bag-size", type=int, default=32)
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()

    torch.set_num_threads(1)
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    session = mvd.connect()
    weights = peers.shared_like_a_table(session, options.rows, options.cols).normal_()
    table = session.ensure("bags", options.rows, options.cols, optimizer="adam", lifetime="job")
    table.set(..., weights)
    fork = multiprocessing.get_context("fork")
    for count in options.workers:
        workers = [
            fork.Process(target=worker, args=(options, weights, rank, count))
            for rank in range(count)
        ]
        for process in workers:
            process.start()
        for process in workers:
            process.join()
        if any(process.exitcode for process in workers):
            raise SystemExit("a worker failed")


if __name__ == "__main__":
    main()
