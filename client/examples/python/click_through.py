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

import numpy as np
import torch
from click_log import Examples, Log, read_log
from torch import Tensor, distributed, nn
from tqdm import tqdm

import mvd.torch


class Fields(nn.ModuleDict):
    """What EmbeddingBagCollection does, with PyTorch's own layers."""

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        by_field = ids.view(len(self), -1, 1)
        return torch.cat([bag(own) for bag, own in zip(self.values(), by_field, strict=True)], 1)


class Model(nn.Module):
    def __init__(self, sizes: list[int], width: int, uses_mvd: bool) -> None:
        super().__init__()
        Bag, Bags = nn.EmbeddingBag, Fields
        if uses_mvd:
            Bag, Bags = mvd.torch.EmbeddingBag, mvd.torch.EmbeddingBagCollection  # type: ignore[assignment]
        bags = {str(at): Bag(size, width, mode="sum", sparse=True) for at, size in enumerate(sizes)}
        for bag in bags.values():
            nn.init.normal_(bag.weight, std=0.05)
        self.fields = Bags(bags)
        self.pairs = torch.triu_indices(len(sizes), len(sizes), 1)
        inputs = len(sizes) * width + self.pairs.shape[1]
        self.top = nn.Sequential(nn.Linear(inputs, 64), nn.ReLU(), nn.Linear(64, 1))

    def forward(self, ids: Tensor) -> Tensor:
        pooled = self.fields(ids.T.flatten(), torch.arange(ids.numel() + 1))
        vectors = pooled.unflatten(1, (ids.shape[1], -1))
        products = (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]
        logits: Tensor = self.top(torch.cat([pooled, products], 1))
        return logits.squeeze(1)


def train(model: nn.Module, examples: Examples, options: argparse.Namespace) -> float:
    """Returns the seconds that a step takes. A batch is split among the ranks."""
    rank, ranks = 0, 1
    if distributed.is_initialized():
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.Adagrad(model.parameters(), options.lr)
    ids, labels = map(torch.from_numpy, examples)
    steps, times = math.ceil(len(ids) / options.batch), []
    with tqdm(total=options.epochs * steps, unit="step", disable=rank > 0) as bar:
        for _ in range(options.epochs):
            for batch in torch.randperm(len(ids)).tensor_split(steps):
                start, own = time.perf_counter(), batch[rank::ranks]
                total = nn.functional.binary_cross_entropy_with_logits(
                    model(ids[own]), labels[own], reduction="sum"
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
    ids, labels = map(torch.from_numpy, examples)
    with torch.no_grad():
        scores = torch.cat([model(some) for some in torch.split(ids, 4096)])
    hits, others = scores[labels == 1], scores[labels == 0].sort().values
    beaten = torch.searchsorted(others, hits) + torch.searchsorted(others, hits, right=True)
    return float(beaten.double().mean() / (2 * len(others)))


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
    model = Model(log.sizes, options.width, uses_mvd=options.layers == "mvd")
    seconds = train(model, log.train, options)
    if is_first:
        print(f"{seconds * 1e3:.2f} ms a step")
        print(f"held-out AUC {auc_of(model, log.held_out):.4f}")
    if distributed.is_initialized():
        distributed.barrier()  # torchrun would stop rank 0 if another ended badly before it
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
