"""What the processes that share a private table tell each other about it, in a table of the job."""

import hashlib
import time
import weakref
from collections.abc import Callable
from enum import IntEnum

import numpy as np

from .._arrays import Array
from .._functions import transform_rows
from .._origin import Origin
from .._session import Session


class Column(IntEnum):
    VERSION = 0  # which of the tables that have held these rows is the present one
    CLAIM = 1  # until when, in milliseconds, a process may take to make the next version
    WRITES = 2  # how many rank 0 has made through the weight
    HOLDERS = 3
    ARRIVED = 4  # ranks
    BUILT = 5  # tables, by one rank at one place in the program
    BEGUN = 6  # as WRITES, with the one that is under way


class Ledger:
    """It has a row for each name that it is asked about, which starts at zero."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self._table = session.ensure(
            "torch.ledger", 1 << 16, len(Column), dtype=np.int64, kind="keyed", lifetime="job"
        )

    def is_outdated(self) -> bool:
        return self._table.outdated

    def _key(self, name: str) -> Array:
        self._table = self._table.latest()
        return np.frombuffer(hashlib.blake2b(name.encode(), digest_size=8).digest(), np.int64)

    def read(self, name: str) -> list[int]:
        key = self._key(name)
        row: list[int] = self._table.get(key)[0].tolist()
        return row

    def change(self, name: str, edit: Callable[[Array], None]) -> None:
        """`edit` runs under the row's lock."""
        key = self._key(name)
        transform_rows(self._table, key, lambda _id, _column, row: edit(row))

    def add(self, name: str, column: Column, amount: int) -> list[int]:
        """Returns the row as it is a little later."""
        key = self._key(name)
        self._table.add(key, amount * (np.arange(len(Column)) == column))
        return self.read(name)

    def set(self, name: str, column: Column, value: int) -> None:
        self.change(name, lambda row: row.put(column, value))

    def erase(self, name: str) -> None:
        key = self._key(name)
        self._table.erase(key)

    def wait(self, name: str, writes: int, seconds: float) -> bool:
        """Until the row counts so many writes. False if it does not in time."""
        deadline = time.monotonic() + seconds
        while self.read(name)[Column.WRITES] < writes:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.0005)
        return True


_ledgers: weakref.WeakValueDictionary[tuple[bytes, bytes], Ledger] = weakref.WeakValueDictionary()


def ledger_of(where: Session | Origin) -> Ledger:
    """One for each job in a process, for as long as it is used."""
    origin = where._origin if isinstance(where, Session) else where
    ledger = _ledgers.get(origin[:2])
    if ledger is None or ledger.is_outdated():
        session = where if isinstance(where, Session) else Session(origin.connect())
        ledger = _ledgers[origin[:2]] = Ledger(session)
    return ledger
