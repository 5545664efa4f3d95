#!/usr/bin/env python3
"""Time Get and Add from Python against an unlocked shared tensor, in turns; and a bare call."""

import argparse
import statistics
import time
import timeit
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import peers
import torch

import mvd

Contender = Callable[[Any], object]  # of a batch's ids


def seconds(contender: Contender, batches: Sequence[object]) -> float:
    time.sleep(0.02)  # until the threads of the contender before have stopped spinning
    contender(batches[0])
    start = time.perf_counter()
    for ids in batches[1:]:
        contender(ids)
    return (time.perf_counter() - start) / (len(batches) - 1)


def compare(options: argparse.Namespace, threads: int) -> None:
    torch.set_num_threads(threads)
    session = mvd.connect(threads=threads)
    table = session.ensure("w", options.rows, options.cols, lifetime="job")
    shared = peers.shared_like_a_table(session, options.rows, options.cols)
    ones, out = torch.ones(options.batch, options.cols), torch.empty(options.batch, options.cols)
    ones_array, out_array = ones.numpy(), out.numpy()
    # The peer, mvd with arrays, and mvd with tensors.
    verbs: dict[str, tuple[Contender, Contender, Contender]] = {
        "Add": (
            lambda ids: shared.index_add_(0, ids, ones),
            lambda ids: table.add(ids, ones_array),
            lambda ids: table.add(ids, ones),
        ),
        "Get": (
            lambda ids: torch.index_select(shared, 0, ids, out=out),
            lambda ids: table.get(ids, out_array),
            lambda ids: table.get(ids, out),
        ),
    }
    table.set(..., shared)  # so that no page is first touched while it is timed
    for verb, (peer, with_arrays, with_tensors) in verbs.items():
        turns = []
        for _ in range(options.rounds):
            ids = torch.randint(options.rows, (500, options.batch))
            theirs = seconds(peer, list(ids))
            arrays = seconds(with_arrays, list(ids.numpy()))
            turns.append((theirs / arrays, theirs / seconds(with_tensors, list(ids)), arrays * 1e6))
        ratio, of_tensors, micros = np.median(turns, axis=0)
        print(
            f"{verb}, {threads} threads: {ratio:.2f}x PyTorch with arrays ({micros:.0f} us),"
            f" {of_tensors:.2f}x with tensors"
        )
    if not np.array_equal(table.view(), 2 * shared.numpy()):
        raise SystemExit("the results differ")
    session.remove("w")


def bare_calls() -> None:
    """Whole calls on one cached row, which bounds their overhead from above."""
    table = mvd.connect().ensure("row", 1, 1, lifetime="job")
    ids, rows = torch.zeros(1, dtype=torch.int64), torch.zeros(1, 1)
    kinds = {
        "arrays": {"table": table, "ids": ids.numpy(), "rows": rows.numpy()},
        "tensors": {"table": table, "ids": ids, "rows": rows},
    }
    for kind, names in kinds.items():
        for call in ("table.get(ids, rows)", "table.get(ids)", "table.add(ids, rows)"):
            times = timeit.repeat(call, globals=names, number=100_000, repeat=15)
            print(f"{call} with {kind}: {statistics.median(times) * 10:.2f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1 << 20)
    parser.add_argument("--cols", type=int, default=64)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    for threads in options.threads:
        compare(options, threads)
    bare_calls()


if __name__ == "__main__":
    main()
