#!/usr/bin/env python3
"""Time mvd load against gensim on word vectors, each in a process of its own; and its memory."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from gensim.models import KeyedVectors

# It times itself, so that its imports are free.
GENSIM = """
import sys, time
from gensim.models import KeyedVectors
start = time.perf_counter()
KeyedVectors.load_word2vec_format(sys.argv[1], **{options})
print(time.perf_counter() - start)
"""
FORMS = {
    "word2vec": ({}, {}),
    "glove": ({"write_header": False}, {"no_header": True}),
    "word2vec-binary": ({"binary": True}, {"binary": True}),
}


def load(program: str, path: Path, threads: int) -> tuple[float, int]:
    """Seconds, and the most bytes that the process had, with its part of the table."""
    measure = path.with_name("peak")
    command = ["/usr/bin/time", "-f", "%M", "-o", str(measure), program, "load", "t", str(path)]
    start = time.perf_counter()
    subprocess.run(
        command, env={**os.environ, "MVD_THREADS": str(threads)}, check=True, capture_output=True
    )
    return time.perf_counter() - start, int(measure.read_text()) << 10


def compare(program: str, path: Path, form: str, rounds: int) -> None:
    peer = [sys.executable, "-c", GENSIM.format(options=FORMS[form][1]), str(path)]
    leads: dict[int, list[float]] = {1: [], 2: []}
    for _ in range(rounds):
        theirs = float(subprocess.check_output(peer))
        for threads, found in leads.items():
            seconds, peak = load(program, path, threads)
            found.append(theirs / seconds)
            table = json.loads(subprocess.check_output([program, "ls", "--json"]))[0]["bytes"]
            subprocess.run([program, "rm", "t"], check=True)
    one, two = map(statistics.median, leads.values())
    speed = f"{one:.1f}x gensim on one thread, {two:.1f}x on two"
    print(f"{form}: {speed}; {peak / table:.2f}x the table's memory")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="mvd, with a daemon that it reaches")
    parser.add_argument("--words", type=int, default=100_000)
    parser.add_argument("--cols", type=int, default=300)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    values = np.random.default_rng(0).standard_normal((options.words, options.cols)).round(5)
    vectors = KeyedVectors(options.cols)
    vectors.add_vectors([f"word{number}" for number in range(options.words)], values)
    with tempfile.TemporaryDirectory() as folder:
        for form, (writing, _) in FORMS.items():
            vectors.save_word2vec_format(path := Path(folder) / "vectors", **writing)
            compare(options.program, path, form, options.rounds)


if __name__ == "__main__":
    main()
