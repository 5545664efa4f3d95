"""Reads a delimited file of a label and categorical fields into arrays of keys."""

import csv
import fileinput
import itertools
import math
import re
from array import array
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

RARE = "\n"  # which no value is
_NUMBER = re.compile(r"-?\d+(\.\d*)?")


class Examples(NamedTuple):
    keys: NDArray[Any]  # strings: a row for each example, and a column for each field
    labels: NDArray[np.float32]


class Log(NamedTuple):
    train: Examples
    held_out: Examples
    reading: str  # what was taken for the label


def rows_of(path: str, delimiter: str | None) -> Iterator[tuple[int, list[str]]]:
    """With their line numbers. By default the delimiter is the first line's commonest."""
    with fileinput.hook_compressed(path, "r", encoding="utf-8-sig") as file:
        lines = iter(file)
        start = [*itertools.islice(lines, 100)]
        first = next((line for line in start if line.strip()), "")
        delimiter = delimiter or max("\t,;|", key=first.count)
        reader = csv.reader(
            itertools.chain(start, lines),
            delimiter=delimiter,
            skipinitialspace=True,
            quoting=csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL,
        )
        for number, row in enumerate(reader, 1):
            if reader.line_num != number:
                raise ValueError(f"{path}, line {number}: a quote is not closed on its line")
            if len(row) > 1 or (row and row[0].strip()):
                yield number, [value.strip().strip('"') for value in row]


class Columns:
    """Each column's distinct values, and which of them each row has."""

    def __init__(self) -> None:
        self.values: list[dict[str, int]] = []

    def read(self, path: str, delimiter: str | None) -> NDArray[np.int32]:
        codes = array("i")
        for line, row in rows_of(path, delimiter):
            self.values = self.values or [{} for _ in row]
            if len(row) != len(self.values):
                raise ValueError(
                    f"{path}, line {line}: {len(row)} fields, where others have {len(self.values)}"
                )
            codes.extend(k.setdefault(v, len(k)) for k, v in zip(self.values, row, strict=True))
        if len(codes) < 2 * len(self.values) or len(self.values) < 2:
            raise ValueError(f"{path}: expected lines of a label and at least one field")
        return np.frombuffer(codes, np.int32).reshape(-1, len(self.values))

    def labels(self, column: int, rows: NDArray[np.int32]) -> NDArray[np.str_]:
        """Some files end each line with a full stop."""
        return np.array([value.removesuffix(".") for value in self.values[column]])[rows[:, column]]


def label_column(columns: Columns, rows: NDArray[np.int32]) -> int:
    """The first or the last, whichever has two values."""
    first, last = (set(np.unique(columns.labels(at, rows[1:]))) for at in (0, -1))
    if (len(first) == 2) != (len(last) == 2):
        return 0 if len(first) == 2 else -1
    raise ValueError(
        f"the first column has {len(first)} values and the last {len(last)}, so say with --label"
        " which one is the label"
    )


def category_of(number: str) -> str:
    """Numbers of about one size are one category."""
    value = float(number) if _NUMBER.fullmatch(number) else math.nan
    return f"~{int(math.log(min(value, 1e300)) ** 2)}" if value > 2 else f"{value:.1f}"


def keys_of(
    values: list[str], in_training: NDArray[np.int32], least: int, is_quantity: bool
) -> NDArray[Any]:
    """For each value of a field. Those with fewer training examples than `least` share one."""
    counts = np.bincount(in_training, minlength=len(values))
    keys = np.array([category_of(value) for value in values] if is_quantity else values, object)
    categories = np.unique(keys, return_inverse=True)[1]
    keys[np.bincount(categories, counts)[categories] < least] = RARE
    return keys


def read_log(
    paths: list[str], label: int | None, delimiter: str | None, least: int, quantities: list[int]
) -> Log:
    """Of one file, the last tenth is held out. Columns count from 0, or from the end."""
    columns = Columns()
    files = [columns.read(path, delimiter) for path in paths]
    count = len(columns.values)
    at = label_column(columns, files[0]) if label is None else label
    for column in (at, *quantities):
        if not -count <= column < count:
            raise ValueError(f"there is no column {column}: a line has {count}")
    classes = np.unique(np.concatenate([columns.labels(at, rows[1:]) for rows in files]))
    if len(classes) != 2:
        raise ValueError(f"a label has two values, but column {at} has {classes[:5].tolist()}")
    # A first line with no label in it has the columns' names.
    heads = [int(columns.labels(at, rows[:1])[0] not in classes) for rows in files]
    if all(heads) and not np.array_equal(files[0][0], files[-1][0]):
        raise ValueError("the two files differ in the names of their columns, or in their order")
    files = [rows[head:] for rows, head in zip(files, heads, strict=True)]
    train, held_out = files if len(files) == 2 else np.split(files[0], [len(files[0]) * 9 // 10])
    if len(np.unique(columns.labels(at, held_out))) < 2:
        raise ValueError("the held-out examples all have the same label")

    fields = [column for column in range(count) if column != at % count]
    sized = {column % count for column in quantities}
    maps = [keys_of(list(columns.values[at]), train[:, at], least, at in sized) for at in fields]

    def examples(rows: NDArray[np.int32]) -> Examples:
        keys = np.column_stack([own[rows[:, at]] for at, own in zip(fields, maps, strict=True)])
        return Examples(keys, (columns.labels(at, rows) == classes[1]).astype(np.float32))

    reading = f"predicting '{classes[1]}' in column {at % count} from {len(fields)} fields"
    return Log(examples(train), examples(held_out), reading)
