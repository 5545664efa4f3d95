"""Tables under DistributedDataParallel.

DDP would give a table a bucket of its size, and refuse it beside parameters on a GPU. It has no
hook that comes before that, or one that a call of `forward` runs, so its constructor and the end of
its forward pass are wrapped. A model with no table passes through.
"""

import functools
import os
import secrets
import weakref
from typing import Any

import torch
from torch import distributed, nn
from torch._compile import _disable_dynamo
from torch.nn.parallel import DistributedDataParallel
from torch.nn.parallel.distributed import _find_tensors

from .._errors import InvalidError
from .._group import Group
from .._session import Session, connect
from ._ranks import average_tables, share_tables
from ._weight import Weight

PATIENCE = 1800.0  # seconds, as for PyTorch's own collectives

_groups: weakref.WeakKeyDictionary[Any, tuple[Session, Group]] = weakref.WeakKeyDictionary()


def group_for(ranks: Any) -> Group:
    """In a job of its own, so that the program's groups are left alone."""
    if ranks.size() != distributed.get_world_size():
        raise InvalidError("all ranks share a table, so DDP must be over the whole process group")
    if ranks not in _groups:
        own = connect()
        told = [own.address, f"ddp-{os.getpid()}-{secrets.token_hex(4)}"]
        distributed.broadcast_object_list(told, distributed.get_global_rank(ranks, 0), ranks)
        session = connect(told[0], job=told[1])
        _groups[ranks] = session, session.join(ranks.rank(), ranks.size())
    return _groups[ranks][1]


@_disable_dynamo
def _after_forward(wrapper: Any, output: object) -> None:
    if not (torch.is_grad_enabled() and wrapper.require_backward_grad_sync):
        return
    if wrapper._join_config.enable:
        raise InvalidError("a table steps with all ranks, so they cannot have uneven inputs")
    # A copy of the wrapper has private tables, which are united when they are first averaged.
    tables = [each for each in wrapper.parameters() if isinstance(each, Weight)]
    if not (weights := [each for each in tables if each.group or each.rows.is_private]):
        return
    group, asked = group_for(wrapper.process_group), set()
    for weight in weights:
        weight.group = group

    def average_at_the_end(_: object) -> None:
        if (task := torch._C._current_graph_task_id()) not in asked:
            asked.add(task)
            finish = functools.partial(average_tables, weights, group, PATIENCE)
            torch.autograd.Variable._execution_engine.queue_callback(finish)

    for tensor in _find_tensors(output):  # type: ignore[no-untyped-call]
        if tensor.grad_fn is not None:
            tensor.grad_fn.register_prehook(average_at_the_end)


def _wrap_constructor(construct: Any) -> Any:
    @functools.wraps(construct)
    def construct_with_tables(
        self: Any, module: nn.Module, *arguments: Any, **options: Any
    ) -> None:
        named = dict(module.named_parameters(remove_duplicate=False))
        names = [name for name, each in named.items() if isinstance(each, Weight)]
        if not names:
            construct(self, module, *arguments, **options)
            return
        # DDP spells the name of the model's own parameter both ways.
        ignored = {*getattr(module, "_ddp_params_and_buffers_to_ignore", ()), *names}
        module._ddp_params_and_buffers_to_ignore = [*ignored, *(f".{name}" for name in names)]  # type: ignore[assignment]
        is_all_tables = not any(p.requires_grad for n, p in named.items() if n not in ignored)
        if is_all_tables:  # DDP refuses a model in which it has nothing to train
            device = next((p.device for n, p in named.items() if n not in ignored), "cpu")
            module.register_parameter("_stand_in", nn.Parameter(torch.zeros(1, device=device)))
        try:
            construct(self, module, *arguments, **options)
        finally:
            if is_all_tables:
                del module._stand_in
        if self.process_group.size() == 1:
            return
        group = group_for(self.process_group)
        weights = [each for each in module.parameters() if isinstance(each, Weight)]
        shared = share_tables(weights, group, 0, PATIENCE)
        for weight in shared:
            weight.group = group
        self._has_tables = True

    return construct_with_tables


def _wrap_post_forward(finish: Any) -> Any:
    @functools.wraps(finish)
    def finish_with_tables(self: Any, output: object) -> object:
        output = finish(self, output)
        if "_has_tables" in vars(self):
            _after_forward(self, output)
        return output

    return finish_with_tables


def install() -> None:
    wrapper: Any = DistributedDataParallel
    wrapper.__init__ = _wrap_constructor(wrapper.__init__)
    wrapper._post_forward = _wrap_post_forward(wrapper._post_forward)
