#!/usr/bin/env python3
"""Time narrow tables against one of float32, PyTorch and FBGEMM, in turns, on one thread."""

import argparse
import itertools
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import peers
import torch
from torch import Tensor

import mvd

TYPES = "float32", "bfloat16", "float16", "int8"
BAGS, BAG = 2048, 20
WARM_UP = 200  # calls, in which mvd chooses how to prefetch

Lookup = Callable[[Tensor], object]


def median_times(calls: dict[str, Lookup], rows: int, rounds: int) -> dict[str, float]:
    """Nanoseconds for each id. Every call gets ids of its own, so that no row is in the cache."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for call, _ in itertools.product(calls.values(), range(WARM_UP)):
        call(torch.randint(rows, (BAGS * BAG,)))
    for _, (name, call) in itertools.product(range(rounds), calls.items()):
        batches = torch.randint(rows, (8, BAGS * BAG))
        call(batches[0])
        start = time.perf_counter()
        for ids in batches[1:]:
            call(ids)
        times[name].append((time.perf_counter() - start) * 1e9 / batches[1:].numel())
    return {name: float(np.median(each)) for name, each in times.items()}


def fbgemm_lookup(rows: int, cols: int, dtype: str, offsets: Tensor) -> Lookup:
    """Its kernels for inference, with the 32-bit ids that they are fastest with."""
    from fbgemm_gpu.split_embedding_configs import SparseType
    from fbgemm_gpu.split_table_batched_embeddings_ops_common import EmbeddingLocation
    from fbgemm_gpu.split_table_batched_embeddings_ops_inference import (
        IntNBitTableBatchedEmbeddingBagsCodegen,
    )

    stored = {"float16": SparseType.FP16, "int8": SparseType.INT8}[dtype]
    layer = IntNBitTableBatchedEmbeddingBagsCodegen(
        [("t", rows, cols, stored, EmbeddingLocation.HOST)],
        device="cpu",
        output_dtype=SparseType.FP32,
    )
    layer.fill_random_weights()
    peers.check_huge_pages(layer.weights_host)
    bounds = offsets.int()
    return lambda ids: layer(ids.int(), bounds)


def pytorch_lookup(values: Tensor, dtype: str, offsets: Tensor) -> Lookup:
    quantized: Any = torch.ops.quantized
    if dtype == "int8":
        packed = quantized.embedding_bag_byte_prepack(values)
        peers.check_huge_pages(packed)
        return lambda ids: quantized.embedding_bag_byte_rowwise_offsets(
            packed, ids, offsets, include_last_offset=True
        )
    weight = values.to(getattr(torch, dtype))
    peers.check_huge_pages(weight)
    return lambda ids: torch.nn.functional.embedding_bag(
        ids, weight, offsets, mode="sum", include_last_offset=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=4_000_000)
    parser.add_argument("--cols", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    peers.bind_fbgemm_to_pytorch()
    torch.set_num_threads(1)
    session, values = mvd.connect(threads=1), torch.randn(options.rows, options.cols)
    tables = {each: session.publish(each, values, dtype=each, lifetime="job") for each in TYPES}
    sizes = {each.name: each.bytes for each in session.objects()}
    offsets, changes = torch.arange(BAGS + 1) * BAG, torch.randn(BAGS * BAG, options.cols) / 100

    def pooling(table: mvd.Table) -> Lookup:
        return lambda ids: mvd.pool(table, ids, offsets)

    def adding(table: mvd.Table) -> Lookup:
        return lambda ids: table.add(ids, changes)

    for dtype in TYPES[1:]:
        calls = {"mvd": pooling(tables[dtype]), "float32": pooling(tables["float32"])}
        calls["PyTorch"] = pytorch_lookup(values, dtype, offsets)
        if dtype != "bfloat16":  # it has no such rows
            calls["FBGEMM"] = fbgemm_lookup(options.rows, options.cols, dtype, offsets)
        times = median_times(calls, options.rows, options.rounds)
        ours = times.pop("mvd")
        leads = ", ".join(f"{each / ours:.2f}x {name}" for name, each in times.items())
        share = sizes[dtype] / sizes["float32"]
        print(f"{dtype}: {share:.3f} of the memory; pools at {leads} ({ours:.1f} ns a row)")
    calls = {each: adding(tables[each]) for each in TYPES[:3]}
    times = median_times(calls, options.rows, options.rounds)
    for dtype in TYPES[1:3]:
        lead = times["float32"] / times[dtype]
        print(f"{dtype}: adds at {lead:.2f}x float32 ({times[dtype]:.1f} ns a row)")


if __name__ == "__main__":
    main()
