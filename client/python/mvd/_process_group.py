"""Ranks that only PyTorch's process group knows of, such as those of spawn and of Lightning.

This never imports PyTorch.
"""

import json
import os
import socket
import sys
import weakref
from typing import Any

from . import _native
from ._errors import InvalidError

_KEY = "mvd/job"

# Those that a parent made. A forked child, such as a loader's worker, is no rank of them.
_inherited: weakref.WeakSet[Any] = weakref.WeakSet()
# The daemon must last until the other ranks have come to it.
_kept: weakref.WeakKeyDictionary[Any, _native.Session] = weakref.WeakKeyDictionary()


def _world() -> Any:
    distributed = sys.modules.get("torch.distributed")
    if not hasattr(distributed, "group") or distributed is None:
        return None
    world = distributed.group.WORLD
    return None if world is None or world.size() == 1 or world in _inherited else world


def _disown() -> None:
    if (world := _world()) is not None:
        _inherited.add(world)


os.register_at_fork(after_in_child=_disown)


def is_rank() -> bool:
    return _world() is not None


def place() -> tuple[int, int] | None:
    """The rank and the number of ranks, if a process group has several and no launcher has."""
    world = _world()
    return None if world is None or _native.launched()[1] > 1 else (world.rank(), world.size())


def agreed_job(own: _native.Session) -> tuple[bytes, bytes]:
    """The address and job of the first rank to ask. It waits for no other."""
    mine = [socket.gethostname(), *map(os.fsdecode, own.describe()[:2])]
    store = sys.modules["torch.distributed.distributed_c10d"]._get_default_store()
    machine, address, job = json.loads(store.compare_set(_KEY, "", json.dumps(mine)))
    if machine != mine[0] and not address.startswith("tcp://"):
        raise InvalidError(
            f"the process group has ranks on {machine} and on {mine[0]}, and each would get tables"
            " of its own; start mvd serve --listen HOST:PORT and set MVD_ADDRESS=tcp://HOST:PORT"
        )
    if [address, job] == mine[1:] and _world() not in _kept:
        _kept[_world()] = _native.connect(*own.describe())
    return os.fsencode(address), os.fsencode(job)
