#!/usr/bin/env python3
"""Time pooled lookup, and a whole training step, in mvd, PyTorch and FBGEMM, in turns.

Needs PyTorch, and times FBGEMM if it is installed. docs/performance.md has versions that match.
Each contender works on the same batches, and the results are compared before any is timed.
"""

import argparse
import ctypes
import importlib.util
import statistics
import time
from collections.abc import Callable
from ctypes import byref, c_char_p, c_double, c_int32, c_size_t, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

LIBRARY = Path(__file__).resolve().parents[2] / "build/release/lib/libmvd.so"
RATE = 0.01
F32, ROWS_I64, JOB_LIFETIME = 0, 3, 1

Contender = Callable[[Tensor], Tensor]  # from a batch's ids to its pooled rows


class Rows(ctypes.Structure):
    _fields_ = (("form", c_int32), ("count", c_uint64), ("first", c_uint64), ("ids", c_void_p))


class Parameter(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("value", c_double))


# The leading fields of mvd.h's structs, whose size field says where they end.
class ConnectOptions(ctypes.Structure):
    _fields_ = (("size", c_uint32), ("threads", c_uint32), ("address", c_char_p))


class Bags(ctypes.Structure):
    _fields_ = (("size", c_uint32), ("pooling", c_int32), ("ids", Rows), ("offsets", Rows))


class Spec(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("kind", c_int32),
        ("rows", c_uint64),
        ("cols", c_uint64),
        ("type", c_int32),
        ("locking", c_int32),
        ("lifetime", c_int32),
        ("init", c_int32),
        ("init_a", c_double),
        ("init_b", c_double),
        ("seed", c_uint64),
        ("optimizer", c_char_p),
        ("parameters", ctypes.POINTER(Parameter)),
        ("parameter_count", c_size_t),
    )


@dataclass
class Work:
    weights: Tensor
    offsets: Tensor
    gradient: Tensor
    optimizer: str  # empty for lookup alone


class Mvd:
    def __init__(self, work: Work, threads: int) -> None:
        self.library = ctypes.CDLL(str(LIBRARY))
        self.library.mvd_last_error.restype = c_char_p
        self.work = work
        self.session, self.table = c_void_p(), c_void_p()
        options = ConnectOptions(ctypes.sizeof(ConnectOptions), threads)
        self.check(self.library.mvd_connect(byref(options), byref(self.session)))
        rows, cols = work.weights.shape
        spec = Spec(ctypes.sizeof(Spec), rows=rows, cols=cols, lifetime=JOB_LIFETIME)
        if work.optimizer:
            spec.optimizer, spec.parameter_count = work.optimizer.encode(), 1
            spec.parameters = ctypes.pointer(Parameter(b"lr", RATE))
        self.check(self.library.mvd_ensure(self.session, b"bags", byref(spec), byref(self.table)))
        self.check(self.library.mvd_set(self.table, Rows(), *self.buffer(work.weights)))
        offsets = Rows(ROWS_I64, len(work.offsets), 0, work.offsets.data_ptr())
        self.bags = Bags(ctypes.sizeof(Bags), offsets=offsets)
        self.gradient = self.buffer(work.gradient)

    def check(self, status: int) -> None:
        if status != 0:
            raise RuntimeError(self.library.mvd_last_error().decode())

    @staticmethod
    def buffer(values: Tensor) -> tuple[int, c_void_p, c_size_t]:
        return F32, c_void_p(values.data_ptr()), c_size_t(values.numel())

    def __call__(self, ids: Tensor) -> Tensor:
        self.bags.ids = Rows(ROWS_I64, ids.numel(), 0, ids.data_ptr())
        pooled = torch.empty_like(self.work.gradient)
        bags = byref(self.bags)
        self.check(self.library.mvd_pool(self.table, bags, *self.buffer(pooled)))
        if self.work.optimizer:
            self.check(self.library.mvd_pool_step(self.table, bags, *self.gradient, None))
        return pooled

    def close(self) -> None:
        self.check(self.library.mvd_remove(self.session, b"bags"))
        self.library.mvd_table_close(self.table)
        self.library.mvd_session_close(self.session)


def pytorch(work: Work) -> Contender | None:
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
        pooled = bag(ids, work.offsets)
        pooled.backward(work.gradient)
        optimizer.step()
        return pooled.detach()

    return train


def fbgemm(work: Work) -> Contender | None:
    """On the CPU it has no Adam."""
    if importlib.util.find_spec("fbgemm_gpu") is None or work.optimizer == "adam":
        return None
    from fbgemm_gpu import split_table_batched_embeddings_ops_training as tbe

    table = (*work.weights.shape, tbe.EmbeddingLocation.HOST, tbe.ComputeDevice.CPU)
    kind = tbe.OptimType["EXACT_" + (work.optimizer or "sgd").upper()]
    bag = tbe.SplitTableBatchedEmbeddingBagsCodegen(
        [table], optimizer=kind, learning_rate=RATE, eps=1e-10, stochastic_rounding=False
    )
    bag.split_embedding_weights()[0].copy_(work.weights)

    def train(ids: Tensor) -> Tensor:
        with torch.set_grad_enabled(bool(work.optimizer)):
            pooled = bag(ids, work.offsets)
        if work.optimizer:
            pooled.backward(work.gradient)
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
    ours = Mvd(work, threads)
    made = {"PyTorch": pytorch(work), "FBGEMM": fbgemm(work)}
    peers = {name: peer for name, peer in made.items() if peer is not None}
    for ids in draw_ids(options, 1) * 3:
        pooled = ours(ids)
        for peer in peers.values():
            torch.testing.assert_close(pooled, peer(ids), atol=1e-3, rtol=1e-3)

    rates: list[float] = []
    ratios: dict[str, list[float]] = {name: [] for name in peers}
    for _ in range(options.rounds):
        batches = draw_ids(options, 17 if work.optimizer else 65)
        rates.append(ids_per_second(ours, batches))
        for name, peer in peers.items():
            ratios[name].append(rates[-1] / ids_per_second(peer, batches))
    ours.close()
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
    torch.sparse.check_sparse_tensor_invariants.disable()
    weights = torch.randn(options.rows, options.cols)
    offsets = torch.arange(options.bags + 1) * options.bag_size
    gradient = torch.rand(options.bags, options.cols) + 0.5  # far from 0, where the eps differ
    for name in options.work:
        for threads in options.threads:
            work = Work(weights, offsets, gradient, "" if name == "lookup" else name)
            compare(options, work, threads)


if __name__ == "__main__":
    main()
