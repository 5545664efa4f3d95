"""The click-through model, trained on a stream that never ends and served while it learns.

Both commands read lines of fields between tabs, as in Criteo's logs. `train` takes a label of 0 or
1 before the fields, and prints each batch's loss. `serve` prints each line's chance of a click.
The whole model is in the daemon, so either may be killed and started again at any time.
"""

import argparse
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from click_through import positive, rate, with_products
from numpy.typing import NDArray
from torch import Tensor, nn

import mvd.torch

HIDDEN = 64
TOP = "clicks.top"


def names_of(fields: int) -> list[str]:
    return [f"clicks.{field}" for field in range(fields)]


def logits_of(pooled: Tensor, top: Tensor, fields: int) -> Tensor:
    """A row of `top` has a hidden unit's weights, its bias, and its weight in the result."""
    top = top.float()
    hidden = nn.functional.linear(with_products(pooled, fields), top[:, :-2], top[:, -2])
    return hidden.relu() @ top[:, -1]


def batches(size: int) -> Iterator[NDArray[Any]]:
    """A line that has more or fewer columns than the first ends the program."""
    lines = ((number, line.rstrip("\r\n").split("\t")) for number, line in enumerate(sys.stdin, 1))
    examples = ((number, row) for number, row in lines if row != [""])
    columns = 0
    while batch := list(itertools.islice(examples, size)):
        columns = columns or len(batch[0][1])
        for number, row in batch:
            if len(row) != columns:
                sys.exit(f"line {number} has {len(row)} columns, and the first {columns}")
        yield np.array([row for _, row in batch], object)


def ensure_model(fields: int, options: argparse.Namespace) -> nn.ModuleDict:
    session = mvd.connect()
    shared: dict[str, Any] = {
        "init": mvd.Normal(0, 0.05),
        "optimizer": mvd.Optimizer("adagrad", lr=options.lr),
    }
    keyed: dict[str, Any] = {"kind": "keyed", "key_type": "str", "evict": mvd.Evict(options.keys)}
    bags = {
        str(at): mvd.torch.EmbeddingBag(
            session.ensure(name, None, options.width, **keyed, **shared), mode="sum"
        )
        for at, name in enumerate(names_of(fields))
    }
    # As a table, the dense layers take their step in the same call as the embeddings, and so are of
    # the same instant. In float64, a follower leaves them as they are.
    inputs = with_products(torch.zeros(1, fields * options.width), fields).shape[1]
    top = session.ensure(TOP, HIDDEN, inputs + 2, dtype=np.float64, **shared)
    return nn.ModuleDict(
        {"fields": mvd.torch.EmbeddingBagCollection(bags), "top": mvd.torch.Embedding(top)}
    )


def train(options: argparse.Namespace) -> None:
    model = None
    for batch in batches(options.batch):
        labels, keys = batch[:, 0], batch[:, 1:]
        if keys.size == 0 or not {*labels} <= {"0", "1"}:
            sys.exit("a line to train on is a label of 0 or 1, and then fields, between tabs")
        if model is None:
            model = ensure_model(keys.shape[1], options)
            optimizer = mvd.torch.TableOptimizer(model)
        pooled = model["fields"](keys.T.flatten(), torch.arange(keys.size + 1))
        logits = logits_of(pooled, model["top"](torch.arange(HIDDEN)), keys.shape[1])
        loss = nn.functional.binary_cross_entropy_with_logits(
            logits, torch.from_numpy(labels == "1").float()
        )
        torch.autograd.backward(loss)
        optimizer.step()
        print(f"{loss.item():.4f}", flush=True)


def serve(_: argparse.Namespace) -> None:
    session = mvd.connect(threads=1)
    handles: list[mvd.Table] = []  # while they are open, a Model needs no word to the daemon
    for keys in batches(1):
        names = names_of(keys.size)
        handles = handles or [session.open(name, "read") for name in (*names, TOP)]
        model = mvd.Model(session, [*names, TOP])
        pooled = mvd.pool([model[name] for name in names], keys[0], np.arange(keys.size + 1))
        top = model[TOP].get()
        del model  # or an idle server would have the follower keep a copy for it
        chance = logits_of(torch.from_numpy(pooled), torch.from_numpy(top), keys.size).sigmoid()
        print(f"{chance.item():.8f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("serve").set_defaults(command=serve)
    training = commands.add_parser("train")
    training.set_defaults(command=train)
    add = training.add_argument
    add("--keys", type=positive, default=1_000_000, help="that each field keeps (1,000,000)")
    add("--width", type=positive, default=16, help="of an embedding (16)")
    add("--batch", type=positive, default=256, help="examples (256)")
    add("--lr", type=rate, default=0.02, help="of AdaGrad (0.02)")
    options = parser.parse_args()
    torch.set_num_threads(1)
    try:
        options.command(options)
    except (mvd.Error, UnicodeError) as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
