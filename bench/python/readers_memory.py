#!/usr/bin/env python3
"""Under mvd run: every rank reads all of one table, and rank 0 says how much memory they use."""

import re
from pathlib import Path

import mvd

ROWS, COLS, BATCH = 1 << 23, 64, 1 << 12


def kib(file: str, field: str) -> int:
    return int(re.findall(rf"^{field}:\s+(\d+)", Path(file).read_text(), re.MULTILINE)[0])


def main() -> None:
    session = mvd.connect()
    group = session.join()
    session.ensure("model", ROWS, COLS, init=1, lifetime="job").close()
    model = session.open("model", "read")
    total = sum(int(model[first : first + BATCH].sum()) for first in range(0, ROWS, BATCH))
    if total != ROWS * COLS:
        raise SystemExit("a row was misread")
    group.barrier()
    # Shared memory is counted once for the whole machine, so the daemon's share is in it too.
    own = kib("/proc/self/smaps_rollup", "Pss_Anon") + kib("/proc/self/status", "VmPTE")
    private, shared = group.allreduce(own) / 2**20, kib("/proc/meminfo", "Shmem") / 2**20
    if group.rank == 0:
        print(
            f"{group.size} readers of {ROWS * COLS * 4 / 2**30:g} GiB: {shared:.2f} GiB shared,"
            f" and {private:.2f} GiB of their own, with page tables"
        )
    group.barrier()


if __name__ == "__main__":
    main()
