"""Keeps a model the same on every rank."""

import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .._arrays import Array, strings_of
from .._errors import InvalidError, MismatchError
from .._group import Group
from ._gradient import Batch, Piece
from ._private import PrivateRows
from ._weight import Weight


def _padded(size: int) -> int:
    return -(-size // 8) * 8


def _gather(
    group: Group, notes: Any, arrays: Sequence[Array], timeout: float | None
) -> list[tuple[Any, list[Array]]]:
    """Every rank's notes, which JSON can hold, and its arrays of numbers or strings."""
    forms = [(x.dtype.str, x.tolist() if x.dtype == object else x.shape) for x in arrays]
    head = json.dumps([notes, forms]).encode()
    parts = [np.frombuffer(head, np.uint8)]
    parts += [each.reshape(-1).view(np.uint8) for each in arrays if each.dtype != object]
    starts = list(itertools.accumulate((_padded(len(part)) for part in parts), initial=0))
    own = np.zeros(starts[-1], np.uint8)
    for start, part in zip(starts, parts, strict=False):
        own[start : start + len(part)] = part
    sizes = group.allgather([[len(head), len(own)]], timeout=timeout).tolist()
    data, at, gathered = group.allgather(own, timeout=timeout), 0, []
    for head_bytes, _ in sizes:
        theirs, forms = json.loads(data[at : at + head_bytes].tobytes())
        at += _padded(head_bytes)
        found: list[Array] = []
        for dtype, form in forms:
            if np.dtype(dtype).kind == "O":
                found.append(strings_of(form))
                continue
            found.append(np.ndarray(form, dtype, data, at))
            at += _padded(found[-1].nbytes)
        gathered.append((theirs, found))
    return gathered


def _about(weight: Weight) -> list[Any]:
    rows = weight.rows
    if isinstance(rows, PrivateRows):
        return [rows.count, rows.cols, rows.reference(), rows.writes]
    address, job = (each.decode(errors="replace") for each in rows.table._origin[:2])
    place = [address, job * rows.table._fields["lifetime"], rows.table.name]
    return [rows.count, rows.cols, place, None]


def _unite(weight: Weight, abouts: Sequence[list[Any]], group: Group) -> bool:
    """A private table becomes rank 0's. False if each rank has named a table of its own."""
    first, rows = abouts[0], weight.rows
    if any(each[:2] != first[:2] or (each[3] is None) != (first[3] is None) for each in abouts):
        if all(each[3] is None for each in abouts):
            return False
        raise MismatchError("the ranks' models differ in their tables")
    if isinstance(rows, PrivateRows):
        rows.join(first[2], group, first[3])
        return True
    if any(each[2][2] != first[2][2] for each in abouts):
        return False
    if any(each[2] != first[2] for each in abouts):
        raise InvalidError(
            f"the ranks each have a table '{rows.table.name}', in different jobs or daemons; call"
            " mvd.connect() after init_process_group, or give every rank the same job"
        )
    return True


def _by_weight(gathered: list[tuple[Any, list[Array]]], at: int, count: int) -> list[Any]:
    if any(len(notes[at]) != count for notes, _ in gathered):
        raise MismatchError("the ranks' models differ in their tables")
    return list(zip(*(notes[at] for notes, _ in gathered), strict=True))


def share_tables(
    weights: Sequence[Weight], group: Group, root: int, timeout: float | None
) -> list[Weight]:
    """Returns those that are now one table on all ranks."""
    gathered, shared = _gather(group, [[_about(weight) for weight in weights]], [], timeout), []
    for weight, abouts in zip(weights, _by_weight(gathered, 0, len(weights)), strict=True):
        values = None
        if root != 0 and weight.rows.is_private and any(x[2] != abouts[0][2] for x in abouts):
            values = group.broadcast(weight.rows.read(None), root, timeout=timeout)
        if _unite(weight, abouts, group):
            shared.append(weight)
        if values is not None:
            weight.data.copy_(torch.from_numpy(values))
    group.barrier(timeout)  # rank 0 must hold its tables until the others do
    return shared


def average_tables(weights: Sequence[Weight], group: Group, timeout: float | None = None) -> None:
    """Give every rank the gradients of all, over their number, for a step of the group."""
    arrays: list[Array] = []
    batches: dict[int, tuple[int, bool]] = {}
    own = [gradient.own_pieces() if (gradient := w.gradient()) else [] for w in weights]
    for batch, _ in itertools.chain.from_iterable(own):
        if id(batch) not in batches:
            batches[id(batch)] = len(arrays), batch.weights is not None
            arrays += [batch.ids, batch.offsets, batch.matrix / group.size]
            arrays += [] if batch.weights is None else [batch.weights]
    listed = [[(*batches[id(batch)], place) for batch, place in pieces] for pieces in own]
    gathered = _gather(group, [[_about(weight) for weight in weights], listed], arrays, timeout)

    made: dict[tuple[int, int], Batch] = {}

    def piece(rank: int, at: int, has_weights: bool, place: Any) -> Piece:
        if (rank, at) not in made:
            ids, offsets, matrix, *rest = gathered[rank][1][at : at + 4]
            made[rank, at] = Batch(ids, offsets, rest[0] if has_weights else None, matrix)
        return made[rank, at], tuple(place)

    count = len(weights)
    for weight, abouts, lists in zip(
        weights, _by_weight(gathered, 0, count), _by_weight(gathered, 1, count), strict=True
    ):
        pieces = [piece(rank, *each) for rank, theirs in enumerate(lists) for each in theirs]
        if _unite(weight, abouts, group) and pieces:
            weight.own_gradient().replace_own(pieces, group)


def _split(parameters: Iterable[Tensor]) -> tuple[list[Tensor], list[Weight]]:
    if isinstance(parameters, torch.nn.Module):
        raise TypeError("expected model.parameters(), not the model")
    tensors = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected tensors, as from model.parameters(), not {type(tensor)}")
    dense = [tensor for tensor in tensors if not isinstance(tensor, Weight)]
    return dense, [tensor for tensor in tensors if isinstance(tensor, Weight)]


def broadcast_parameters(
    parameters: Iterable[Tensor], group: Group, root: int = 0, *, timeout: float | None = None
) -> None:
    """Give every rank the values that `root` has. It takes a model's buffers too."""
    tensors, weights = _split(parameters)
    if any(tensor.layout != torch.strided for tensor in tensors):
        raise TypeError("only dense tensors can be broadcast")
    if weights and group.size > 1:
        share_tables(weights, group, root, timeout)
    with torch.no_grad():
        for parameter in tensors:
            # A fresh copy has plain strides, and no conjugation or negation put off.
            flat = torch.empty(parameter.numel(), dtype=parameter.dtype, device="cpu")
            values = flat.view(parameter.shape).copy_(parameter)
            data = flat.view(torch.uint8).numpy()
            group.broadcast(data, root, out=data, timeout=timeout)
            parameter.copy_(values)


def average_gradients(
    parameters: Iterable[Tensor], group: Group, *, timeout: float | None = None
) -> None:
    """Replace each gradient with its mean over the ranks.

    One that a rank lacks counts as zero there. One that all ranks lack stays None. The next step of
    the tables is then a collective, in which each row steps once.
    """
    dense, weights = _split(parameters)
    trained = [parameter for parameter in dense if parameter.requires_grad]
    if any(p.is_complex() or (p.grad is not None and p.grad.is_sparse) for p in trained):
        raise TypeError("only dense gradients of real numbers can be averaged")
    if weights and group.size > 1:
        average_tables(weights, group, timeout)
    if not trained:
        return
    is_double = any(parameter.dtype == torch.float64 for parameter in trained)
    sizes = [parameter.numel() for parameter in trained]
    with torch.no_grad():
        flat = torch.zeros(
            sum(sizes) + len(sizes),
            dtype=torch.float64 if is_double else torch.float32,
            device="cpu",
        )
        *parts, present = torch.split(flat, [*sizes, len(sizes)])
        present.copy_(torch.tensor([parameter.grad is not None for parameter in trained]))
        for parameter, part in zip(trained, parts, strict=True):
            if parameter.grad is not None:
                part.view(parameter.shape).copy_(parameter.grad)
        group.allreduce(flat, out=flat, timeout=timeout)
        flat /= group.size
        for parameter, part, share in zip(trained, parts, present.tolist(), strict=True):
            if share > 0:
                if parameter.grad is None:
                    parameter.grad = torch.empty_like(parameter)
                parameter.grad.copy_(part.view(parameter.shape))
