"""What gives a peer the advantages that mvd has, and checks that it got them."""

import ctypes
import re
from pathlib import Path

import torch
from torch import Tensor

import mvd


def shared_like_a_table(session: mvd.Session, rows: int, cols: int) -> Tensor:
    """Return zeros in shared huge pages, with no locks: the memory of a hogwild table."""
    table = session.ensure("peer", rows, cols, locking="hogwild", lifetime="job")
    return torch.from_numpy(table.view(writable=True)).zero_()


def check_huge_pages(tensor: Tensor) -> None:
    """Stop unless a private tensor has them, which scripts/bench has malloc see to."""
    middle = tensor.data_ptr() + tensor.nbytes // 2
    areas = re.findall(
        r"^([0-9a-f]+)-([0-9a-f]+) .*?^Rss: +(\d+).*?^AnonHugePages: +(\d+)",
        Path("/proc/self/smaps").read_text(),
        re.MULTILINE | re.DOTALL,
    )
    for start, end, resident, huge in areas:
        if int(start, 16) <= middle < int(end, 16) and int(huge) < 0.8 * int(resident):
            raise SystemExit("the peer has no huge pages; set GLIBC_TUNABLES as scripts/bench does")


def bind_fbgemm_to_pytorch() -> None:
    """Call it before importing fbgemm_gpu, whose own copy of FBGEMM finds no vector unit."""
    ctypes.CDLL(str(Path(torch.__file__).parent / "lib/libtorch_cpu.so"), ctypes.RTLD_GLOBAL)
