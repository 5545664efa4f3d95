"""Train a click-through model of the DLRM kind. Run it alone, or under torchrun.

A line of the file is a label of two values and any categorical fields, as in Criteo's logs.
The last line printed is the AUC on held-out examples.
"""

import argparse
import csv
import math
import sys
import time
import zlib
from typing import Any

import numpy as np
import torch
from click_log import Examples, Log, read_log
from numpy.typing import NDArray
from torch import Tensor, distributed, nn
from tqdm import tqdm

import mvd.torch


def numbered(log: Log) -> tuple[Log, list[int]]:
    """PyTorch's own layers need each field's size beforehand, and numbers in place of its keys."""
    fields = np.concatenate([log.train.keys, log.held_out.keys]).T
    ids = np.column_stack([np.unique(field, return_inverse=True)[1] for field in fields])
    train, held_out = np.split(ids, [len(log.train.keys)])
    log = log._replace(train=log.train._replace(keys=train))
    return log._replace(held_out=log.held_out._replace(keys=held_out)), list(ids.max(0) + 1)


class Fields(nn.ModuleDict):
    """What EmbeddingBagCollection does, with PyTorch's own layers."""

    def forward(self, ids: NDArray[Any], offsets: Tensor) -> Tensor:
        by_field = torch.from_numpy(ids).view(len(self), -1, 1)
        return torch.cat([bag(own) for bag, own in zip(self.values(), by_field, strict=True)], 1)


def with_products(pooled: Tensor, count: int) -> Tensor:
    """The embeddings of so many fields, and the dot product of each pair."""
    vectors = torch.unflatten(pooled, 1, (count, -1))
    first, second = torch.triu_indices(count, count, 1)
    return torch.cat([pooled, (vectors @ vectors.mT)[:, first, second]], 1)


class Model(nn.Module):
    def __init__(self, count: int, width: int, sizes: list[int] | None) -> None:
        super().__init__()
        self.fields: nn.ModuleDict
        if sizes is None:
            self.fields = mvd.torch.EmbeddingBagCollection(
                {
                    str(at): mvd.torch.EmbeddingBag(None, width, mode="sum", key_type="str")
                    for at in range(count)
                }
            )
        else:
            bags = (nn.EmbeddingBag(size, width, mode="sum", sparse=True) for size in sizes)
            self.fields = Fields({str(at): bag for at, bag in enumerate(bags)})
        for weight in self.fields.parameters():
            nn.init.normal_(weight, std=0.05)
        inputs = count * width + math.comb(count, 2)
        self.top = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, keys: NDArray[Any]) -> Tensor:
        pooled = self.fields(keys.T.flatten(), torch.arange(keys.size + 1)).float()
        logits: Tensor = self.top(with_products(pooled, keys.shape[1]))
        return logits.squeeze(1)


def train(model: nn.Module, examples: Examples, options: argparse.Namespace) -> float:
    """Returns the seconds that a step takes. A batch is split among the ranks."""
    rank, ranks = 0, 1
    if distributed.is_initialized():
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adagrad(model.parameters(), options.lr)
    keys, labels = examples.keys, torch.from_numpy(examples.labels)
    steps, times = math.ceil(len(keys) / options.batch), []
    with tqdm(total=options.epochs * steps, unit="step", disable=rank > 0) as bar:
        for _ in range(options.epochs):
            for batch in torch.randperm(len(keys)).tensor_split(steps):
                start, own = time.perf_counter(), batch[rank::ranks]
                total = nn.functional.binary_cross_entropy_with_logits(
                    model(keys[own.numpy()]), labels[own], reduction="sum"
                )
                optimizer.zero_grad()
                torch.autograd.backward(total * ranks / len(batch))
                optimizer.step()
                times.append(time.perf_counter() - start)
                bar.set_postfix(loss=f"{total.item() / max(len(own), 1):.3f}", refresh=False)
                bar.update()
    return float(np.median(times))


def auc_of(model: nn.Module, examples: Examples) -> float:
    """How often an example with the later of the two labels scores above one with the other."""
    keys, labels = examples.keys, torch.from_numpy(examples.labels)
    with torch.no_grad():
        scores = torch.cat([model(keys[at : at + 4096]) for at in range(0, len(keys), 4096)])
    hits, others = scores[labels == 1], scores[labels == 0].sort().values
    beaten = torch.searchsorted(others, hits) + torch.searchsorted(others, hits, right=True)
    return float(beaten.double().mean() / (2 * len(others)))


def serve_from_int8(model: Model) -> None:
    session = mvd.connect()
    for name, bag in model.fields.items():
        if isinstance(bag, mvd.torch.EmbeddingBag):
            bag.table = session.convert(bag.table.name, "int8", f"field.{name}", lifetime="job")
    model.fields.float()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def rate(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError("must be a number above 0")
    return float(text)


def character(text: str) -> str:
    if len(single := text.replace("\\t", "\t")) != 1:
        raise argparse.ArgumentTypeError("must be one character")
    return single


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("train", help="a UTF-8 file, plain, .gz or .bz2")
    add("held_out", nargs="?", help="another; by default, the last tenth of the first")
    add("--layers", choices=["mvd", "pytorch"], default="mvd", help="whose embeddings (mvd)")
    add("--label", type=int, help="its column, from 0; by default the first or the last")
    add("--delimiter", type=character, help="by default a tab, comma, semicolon or bar")
    add("--quantities", type=int, nargs="+", default=[], help="columns of numbers to group by size")
    add("--least", type=positive, default=5, help="examples, for a value to get a row (5)")
    add("--width", type=positive, default=16, help="of an embedding (16)")
    add("--dtype", choices=["float32", "bfloat16", "float16"], default="float32", help="of those")
    add("--serve-int8", action="store_true", help="score from copies of mvd's tables in int8")
    add("--epochs", type=positive, default=3, help="passes over the examples (3)")
    add("--batch", type=positive, default=256, help="examples, for all ranks (256)")
    add("--lr", type=rate, default=0.02, help="of AdaGrad (0.02)")
    add("--seed", type=int, default=1, help="of the weights and the order (1)")
    return parser.parse_args()


def read(options: argparse.Namespace) -> Log:
    paths = [path for path in (options.train, options.held_out) if path]
    try:
        return read_log(paths, options.label, options.delimiter, options.least, options.quantities)
    except UnicodeError as error:
        sys.exit(f"{' or '.join(paths)} is not UTF-8: {error}")
    except (OSError, EOFError, ValueError, csv.Error, zlib.error) as error:
        sys.exit(f"cannot read the examples: {error}")


def main() -> None:
    options = parse()
    log = read(options)
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("gloo")
    is_first = not distributed.is_initialized() or distributed.get_rank() == 0
    if is_first:
        print(log.reading, flush=True)
    torch.sparse.check_sparse_tensor_invariants.disable()  # type: ignore[no-untyped-call]
    torch.manual_seed(options.seed)
    log, sizes = (log, None) if options.layers == "mvd" else numbered(log)
    model = Model(log.train.keys.shape[1], options.width, sizes)
    model.fields.to(getattr(torch, options.dtype))
    seconds = train(model, log.train, options)
    if is_first and options.serve_int8:
        serve_from_int8(model)
    if is_first:
        print(f"{seconds * 1e3:.2f} ms a step")
        print(f"held-out AUC {auc_of(model, log.held_out):.4f}")
    if distributed.is_initialized():
        distributed.barrier()  # torchrun would stop rank 0 if another ended badly before it
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
