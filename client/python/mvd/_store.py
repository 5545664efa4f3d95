"""How the ranks of a job on several machines meet through PyTorch's store."""

import hashlib
import importlib
import os
import secrets
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from . import _native
from ._errors import TimeoutError, UnavailableError


def allgather_if_possible() -> Callable[[bytes, int, int, float], bytes] | None:
    """The store is torchrun's own, or else that of the process group."""
    distributed = sys.modules.get("torch.distributed")
    has_group = getattr(getattr(distributed, "group", None), "WORLD", None) is not None
    return _Allgather() if _has_agent_store() or has_group else None


def _has_agent_store() -> bool:
    return os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"


def _open_store(seconds: float) -> Any:
    distributed = importlib.import_module("torch.distributed")  # most jobs never come here
    if not _has_agent_store():
        return distributed.distributed_c10d._get_default_store()
    host, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    return distributed.TCPStore(host, port, timeout=timedelta(seconds=min(seconds, 1e6)))


class _Allgather:
    """Nothing is done until its first call."""

    _store: Any = None

    def __call__(self, own: bytes, rank: int, ranks: int, seconds: float) -> bytes:
        self._rank, self._ranks = rank, ranks
        self._deadline, self._pause = time.monotonic() + seconds, 0.001
        try:
            if self._store is None:
                self._store = _open_store(seconds)
                self._prefix, self._turn = self._agree_on_prefix(), 0
            self._turn += 1
            while (gathered := self._swap(f"{self._prefix}/{self._turn}", own)) is None:
                self._wait()
        except (ImportError, RuntimeError) as error:
            raise UnavailableError(f"cannot use the launcher's store: {error}") from error
        return gathered

    def _swap(self, prefix: str, own: bytes) -> bytes | None:
        keys = [f"mvd/{prefix}/{rank}" for rank in range(self._ranks)]
        self._store.set(keys[self._rank], own)
        return b"".join(self._store.multi_get(keys)) if self._store.check(keys) else None

    def _agree_on_prefix(self) -> str:
        """The store may outlive a restart, which the machines do not count alike. So the prefix
        is made of a random number from each rank, and stands once all have come to the same."""
        own = secrets.token_bytes(16)
        while True:
            if (numbers := self._swap("here", own)) is not None:
                prefix = hashlib.sha256(numbers).hexdigest()
                if self._swap(prefix, b".") is not None:
                    return prefix
            self._wait()

    def _wait(self) -> None:
        if time.monotonic() > self._deadline:
            raise TimeoutError(
                "the job spans machines, and not all of its ranks have called mvd.connect() in time"
            )
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, 0.1)


def pass_on_variables() -> None:
    """The ranks' meeting sets some, which a child needs though it be given a copy of os.environ."""
    for entry in _native.own_variables():
        name, _, value = entry.partition(b"=")
        if os.environb.get(name) != value:
            os.environb[name] = value
