"""mvd reads what NumPy and SciPy write, and they read what it writes.

Usage: peers_test.py PATH_OF_MVD [unittest's arguments]
"""

import gzip
import json
import struct
import subprocess
import sys
import tempfile
import time
import unittest
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse
from numpy.testing import assert_array_equal

MVD = sys.argv.pop(1)


def safetensors_bytes(tensors, extra=None, padding=""):
    """`tensors` maps a name to the format's name for its type, and an array."""
    header, body = dict(extra or {}), b""
    for name, (dtype, array) in tensors.items():
        offsets = [len(body), len(body) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": offsets}
        body += array.tobytes()
    text = (json.dumps(header) + padding).encode()
    return struct.pack("<Q", len(text)) + text + body


class Peers(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.socket = ["--socket", self.folder / "socket"]
        daemon = subprocess.Popen([MVD, "serve", *self.socket], stderr=subprocess.DEVNULL)
        self.addCleanup(daemon.wait)
        self.addCleanup(self.run_mvd, "stop", "--discard")
        while daemon.poll() is None and self.run_mvd("ls").returncode != 0:
            time.sleep(0.01)
        self.values = np.arange(-6, 6).reshape(3, 4)

    def run_mvd(self, *arguments):
        command = [MVD, *arguments, *self.socket]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True)

    def mvd(self, *arguments):
        done = self.run_mvd(*arguments)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def through(self, file, *flags):
        """The table that `file` loads as, by way of a .npy file."""
        self.mvd("load", "t", file, "--replace", *flags)
        self.mvd("save", "t", "out.npy")
        return np.load(self.folder / "out.npy")

    def assert_refused(self, cause, file, *flags):
        before = self.mvd("stat", "--json")
        done = self.run_mvd("load", "bad", file, *flags)
        self.assertIn(done.returncode, (1, 2))
        self.assertIn(cause, done.stderr)
        self.assertIn(file, done.stderr)
        self.assertEqual(self.mvd("stat", "--json"), before)

    def write(self, name, data):
        (self.folder / name).write_bytes(data)
        return name

    def npy(self, array, name="a.npy", version=None):
        with open(self.folder / name, "wb") as file:
            np.lib.format.write_array(file, array, version)
        return name

    def test_npy_of_every_type_order_and_version(self):
        becomes = {
            "f2": "f4",
            "f4": "f4",
            "f8": "f8",
            ">f8": "f8",
            "i1": "i4",
            ">i2": "i4",
            "i8": "i8",
            "u1": "i4",
            "u4": "i8",
            "?": "i4",
        }
        for given, wanted in becomes.items():
            for array in (self.values, self.values.T, self.values[0]):
                loaded = self.through(self.npy(array.astype(given)))
                assert_array_equal(loaded, array.astype(given))
                self.assertEqual(loaded.dtype, wanted)
        tall = np.asfortranarray(np.random.default_rng(1).random((5000, 40)))
        for version in ((2, 0), (3, 0)):
            assert_array_equal(self.through(self.npy(tall, version=version)), tall)
        assert_array_equal(self.through("a.npy", "--type", "f32"), tall.astype("f4"))

    def test_every_half_is_exact(self):
        halves = np.arange(65536, dtype="u2").view("f2")
        assert_array_equal(self.through(self.npy(halves)), halves.astype("f4"))

    def test_npy_that_is_no_table(self):
        whole = (self.folder / self.npy(self.values)).read_bytes()
        self.assert_refused("truncated", self.write("a.npy", whole[:-1]))
        self.assert_refused("truncated", self.write("a.npy.gz", gzip.compress(whole[:-1])))
        self.assert_refused("truncated", self.write("a.npy", whole[:40]))
        self.assert_refused("more follows", self.write("a.npy", whole + b"x"))
        self.assert_refused("damaged", self.write("a.npy", whole.replace(b"(3, 4)", b"(3,-4)")))
        self.assert_refused("complex", self.npy(self.values.astype("c8")))
        self.assert_refused("records", self.npy(np.zeros(2, dtype="f4,i4")))
        self.assert_refused("pickled", self.npy(self.values.astype(object)))
        self.assert_refused("3 dimensions", self.npy(np.zeros((1, 2, 3))))
        self.assert_refused("empty", self.npy(np.zeros((0, 3))))
        self.assert_refused("no i64", self.npy(np.array([2**63], dtype="u8")))
        self.assert_refused("no i32", self.npy(np.array([0.5])), "--type", "i32")
        self.assert_refused("no f32", self.npy(np.array([1e39])), "--type", "f32")

    def test_keys_in_a_file_of_their_own(self):
        self.npy(np.array([7, -1, 3], dtype="i4"), "keys.npy")
        self.mvd("load", "k", self.npy(self.values), "--keys", "keys.npy")
        self.mvd("save", "k", "rows.npy", "--keys", "keys.npy")
        assert_array_equal(np.load(self.folder / "keys.npy"), [-1, 3, 7])
        assert_array_equal(np.load(self.folder / "rows.npy"), self.values[[1, 2, 0]])
        self.assert_refused("the key 7", "a.npy", "--keys", self.npy(np.array([7, 1, 7]), "k.npy"))
        self.assert_refused("2 keys", "a.npy", "--keys", self.npy(np.array([7, 1]), "k.npy"))

    def test_safetensors_of_every_flavour(self):
        floats = self.values.astype("f4")
        tensors = [
            ("F32", floats),
            ("F16", floats.astype("f2")),
            ("BF16", (floats.view("u4") >> 16).astype("u2")),
        ]
        for extra in ({}, {"__metadata__": {}}, {"__metadata__": {"format": "pt"}}):
            for tensor in tensors:
                for padding in ("", " "):
                    data = safetensors_bytes({"w": tensor}, extra, padding)
                    assert_array_equal(self.through(self.write("a.safetensors", data)), floats)

    def test_safetensors_with_several_tensors(self):
        data = safetensors_bytes(
            {
                "bias": ("F8_E4M3", np.zeros(5, "u1")),
                "w": ("I64", self.values),
                "ids": ("I32", np.array([9, 8, 7], "i4")),
            }
        )
        file = self.write("a.safetensors", data)
        for name in (file, self.write("a.safetensors.gz", gzip.compress(data))):
            assert_array_equal(self.through(name, "--tensor", "w"), self.values)
        self.assert_refused("--all: 'bias', 'ids', 'w'", file)
        self.assert_refused("no tensor 'v'", file, "--tensor", "v")
        self.assert_refused("F8_E4M3", file, "--tensor", "bias")
        self.assert_refused("truncated", self.write("b.safetensors", data[:-1]), "--tensor", "w")
        self.assert_refused(
            "needs 64 bytes",
            self.write("b.safetensors", data.replace(b"[3, 4]", b"[2, 4]")),
            "--tensor",
            "w",
        )

        self.mvd("load", "k", file, "--tensor", "w", "--keys", "ids")
        self.mvd("save", "k", "out.safetensors")
        written = (self.folder / "out.safetensors").read_bytes()
        start = 8 + struct.unpack_from("<Q", written)[0]
        header = json.loads(written[8:start])
        for name, wanted in (("k.keys", np.array([7, 8, 9])), ("k", self.values[::-1])):
            begin, end = header[name]["data_offsets"]
            self.assertEqual(
                (header[name]["dtype"], header[name]["shape"]), ("I64", list(wanted.shape))
            )
            self.assertEqual(written[start + begin : start + end], wanted.tobytes())

    def test_a_header_of_many_tensors_takes_linear_time(self):
        data = safetensors_bytes({str(i): ("I64", np.array([i])) for i in range(60_000)})
        assert_array_equal(self.through(self.write("a.safetensors", data), "--tensor", "5"), [5])

    def test_matrix_market_both_ways(self):
        a = scipy.sparse.random(30, 30, 0.2, random_state=1)
        for matrix in (
            a,
            a + a.T,
            a - a.T,
            (a * 100).astype(int),
            a.toarray(),
            (a + a.T).toarray(),
            (a - a.T).toarray(),
            self.values,
        ):
            scipy.io.mmwrite(self.folder / "a.mtx", matrix, precision=17)
            self.mvd("load", "a", "a.mtx", "--replace")
            self.mvd("save", "a", "out.mtx.gz")
            again = scipy.io.mmread(str(self.folder / "out.mtx.gz"))
            self.assertEqual((again != matrix).sum(), 0)


if __name__ == "__main__":
    unittest.main()
