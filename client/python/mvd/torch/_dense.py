"""Keeps the ordinary parameters of a model the same on every rank."""

from collections.abc import Iterable

import torch
from torch import Tensor

from .._group import Group


def _tensors(parameters: Iterable[Tensor]) -> list[Tensor]:
    if isinstance(parameters, torch.nn.Module):
        raise TypeError("expected model.parameters(), not the model")
    tensors = [parameters] if isinstance(parameters, Tensor) else list(parameters)
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"expected tensors, as from model.parameters(), not {type(tensor)}")
    return tensors


def broadcast_parameters(
    parameters: Iterable[Tensor], group: Group, root: int = 0, *, timeout: float | None = None
) -> None:
    """Give every rank the values that `root` has. It takes a model's buffers too."""
    tensors = _tensors(parameters)
    if any(tensor.layout != torch.strided for tensor in tensors):
        raise TypeError("only dense tensors can be broadcast")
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
    """Replace each gradient with its mean over the ranks, in one allreduce.

    One that a rank lacks counts as zero there. One that all ranks lack stays None.
    """
    trained = [parameter for parameter in _tensors(parameters) if parameter.requires_grad]
    if any(p.is_complex() or (p.grad is not None and p.grad.is_sparse) for p in trained):
        raise TypeError("only dense gradients of real numbers can be averaged")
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
