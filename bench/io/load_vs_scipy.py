#!/usr/bin/env python3
"""Time mvd's readers against SciPy's and scikit-learn's, and measure their peak memory.

Needs `pip install scipy scikit-learn`, and GNU time. "read" is mvd_sparse_read, called in this
process as the peer is; it sorts the entries into CSR, where mmread only lists them. "load" is the
whole `mvd load` command, which also copies the matrix into the daemon.
"""

import argparse
import ctypes
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from sklearn.datasets import dump_svmlight_file, load_svmlight_file

BUILD = Path(__file__).resolve().parents[2] / "build" / "release"
MVD = str(BUILD / "bin" / "mvd")
LIBRARY = ctypes.CDLL(str(BUILD / "lib" / "libmvd.so"))
PER_ROW = 20


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def write_file(kind: str, entries: int, folder: Path) -> Path:
    """A square matrix, written by the peer. Its values have six digits unless the kind says."""
    random = np.random.default_rng(1)
    side = entries // PER_ROW
    places = random.integers(side, size=(2, entries), dtype=np.int32)
    values = random.random(entries).round(17 if kind == "mtx 17 digits" else 6)
    matrix = scipy.sparse.coo_matrix((values, tuple(places)), shape=(side, side))
    if kind == "libsvm":
        path = folder / "a.svm"
        rows = matrix.tocsr()
        dump_svmlight_file(rows, random.integers(2, size=side), str(path), zero_based=False)
        return path
    path = folder / "a.mtx"
    order = {"mtx by rows": "csr", "mtx shuffled": "coo"}.get(kind, "csc")
    scipy.io.mmwrite(path, matrix.asformat(order), symmetry="general")
    return path


def read(path: Path) -> None:
    matrix = ctypes.c_void_p()
    if LIBRARY.mvd_sparse_read(bytes(path), None, ctypes.byref(matrix)) != 0:
        raise RuntimeError(f"cannot read {path}")
    LIBRARY.mvd_sparse_close(matrix)


def compare(kind: str, path: Path, socket: list[str], rounds: int) -> None:
    def mvd(*arguments: str) -> str:
        command = ["time", "-f", "%M", MVD, *arguments, *socket]
        done = subprocess.run(command, check=True, capture_output=True, text=True)
        return done.stdout or done.stderr.split()[-1]

    peer = load_svmlight_file if kind == "libsvm" else scipy.io.mmread
    reads, loads, theirs = [], [], []
    for _ in range(rounds):
        reads.append(timed(lambda: read(path)))
        loads.append(timed(lambda: mvd("load", "a", str(path))))
        mvd("rm", "a")
        theirs.append(timed(lambda: peer(str(path))))
    peaks = []
    for value_type in ("f64", "f32"):
        peak = 1024 * int(mvd("load", "a", str(path), "--type", value_type))
        facts = json.loads(mvd("stat", "a", "--json"))
        peaks.append(peak / facts["bytes"])
        mvd("rm", "a")
    seconds = statistics.median(reads)
    print(
        f"{kind:<16}{facts['nnz'] / 1e6:>10.1f}{path.stat().st_size / 1e6 / seconds:>8.0f}"
        f"{seconds / facts['nnz'] * 1e9:>10.1f}{statistics.median(theirs) / seconds:>9.2f}"
        f"{statistics.median(theirs) / statistics.median(loads):>9.2f}"
        f"{peaks[0]:>10.2f}{peaks[1]:>10.2f}",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--entries", type=int, nargs="+", default=[3_000_000, 30_000_000])
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        socket = ["--socket", f"{folder}/socket"]
        daemon = subprocess.Popen([MVD, "serve", *socket], stderr=subprocess.DEVNULL)
        try:
            print(f"{'':<16} M entries    MB/s  ns/entry     read     load  peak f64  peak f32")
            for kind in (
                "mtx by rows",
                "mtx by columns",
                "mtx shuffled",
                "mtx 17 digits",
                "libsvm",
            ):
                for entries in options.entries:
                    compare(kind, write_file(kind, entries, Path(folder)), socket, options.rounds)
        finally:
            subprocess.run([MVD, "stop", "--discard", *socket], check=False)
            daemon.wait()


if __name__ == "__main__":
    main()
