#!/usr/bin/env python3
"""Time top_k against faiss's flat indexes, in turns; and a keyed table against a matrix."""

import argparse
import itertools
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import faiss
import numpy as np

import mvd

K = 10


def seconds(call: Callable[[], object]) -> float:
    time.sleep(0.12)  # until the threads of the contender before have stopped spinning
    call()
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def ways_of_faiss(rows: Any, queries: Any, metric: str, threads: int) -> list[Callable[[], Any]]:
    """With BLAS and without; whole, and in a part for each thread. Cosines cost it nothing."""
    if metric == "cosine":
        rows = rows / np.linalg.norm(rows, axis=1, keepdims=True)

    def flat(some: Any) -> Any:
        index = (faiss.IndexFlatL2 if metric == "distance" else faiss.IndexFlatIP)(some.shape[1])
        index.add(some)
        return index

    def search(index: Any, blas_from: int) -> Any:
        faiss.cvar.distance_compute_blas_threshold = blas_from
        return index.search(queries, K)[1]

    indexes = [flat(rows)]
    if threads > 1:
        indexes.append(faiss.IndexShards(rows.shape[1], True, True))
        for part in np.array_split(rows, threads):
            indexes[-1].add_shard(flat(part))
    return [partial(search, *way) for way in itertools.product(indexes, (0, 1 << 30))]


def compare(options: argparse.Namespace, threads: int) -> None:
    faiss.omp_set_num_threads(threads)
    session, random = mvd.connect(threads=threads), np.random.default_rng(0)
    rows = random.standard_normal((options.rows, options.cols), dtype="f4")
    matrix = session.ensure("matrix", *rows.shape, lifetime="job")
    keyed = session.ensure("keyed", *rows.shape, kind="keyed", lifetime="job")
    matrix.set(..., rows)
    keyed.set(random.integers(0, 2**62, len(rows)), rows)
    metrics: tuple[Any, ...] = "dot", "cosine", "distance"
    for count, metric in itertools.product((1, 64), metrics):
        queries = random.standard_normal((count, options.cols), dtype="f4")
        ours = [partial(mvd.top_k, table, queries, K, metric=metric) for table in (matrix, keyed)]
        theirs = min(ways_of_faiss(rows, queries, metric, threads), key=seconds)
        if (ours[0]()[1] == theirs()).mean() < 0.99:
            raise SystemExit(f"the results by {metric} differ")
        calls: list[Callable[[], object]] = [theirs, *ours]
        turns = np.array([[seconds(call) for call in calls] for _ in range(options.rounds)])
        lead, _, cost = np.median(turns / turns[:, 1:2], axis=0)
        print(
            f"{threads} threads, {count} queries, {metric}: {lead:.2f}x faiss"
            f" ({np.median(turns[:, 1]) * 1e3:.1f} ms); keyed takes {cost:.2f}x as long"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=500_000)
    parser.add_argument("--cols", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    for threads in (1, 2):
        compare(options, threads)


if __name__ == "__main__":
    main()
