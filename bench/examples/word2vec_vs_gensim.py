#!/usr/bin/env python3
"""Train word vectors with mvd-word2vec and with gensim in turn, and compare speed and quality.

Needs gensim (`pip install gensim`), which also carries the WordSim-353 pairs.
"""

import argparse
import contextlib
import gzip
import os
import re
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from gensim.models import KeyedVectors, Word2Vec
from gensim.test.utils import datapath

BUILD = Path(__file__).resolve().parents[2] / "build" / "release"


def timed(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def write_tokens(text: Path, tokens: Path) -> None:
    """Cut the text into words as mvd-word2vec does, 1,000 to a line."""
    data = text.read_bytes()
    if text.suffix in (".gz", ".dz"):
        data = gzip.decompress(data)
    words = re.findall(r"[^\W\d_]+", data.decode(errors="replace").lower())
    lines = (" ".join(words[at : at + 1000]) + "\n" for at in range(0, len(words), 1000))
    tokens.write_text("".join(lines), encoding="utf-8")


@contextlib.contextmanager
def shards(count: int, folder: Path) -> Iterator[dict[str, str]]:
    """Start so many daemons on loopback, and yield the variables that reach them over TCP."""
    mvd = str(BUILD / "bin/mvd")
    environment = {**os.environ, "MVD_RUNTIME_DIR": str(folder / "run")}
    hosts = []
    with contextlib.ExitStack() as daemons:
        for shard in range(count):
            socket = ["--socket", str(folder / f"shard{shard}")]
            serve = [mvd, "serve", "--detach", "--listen", "127.0.0.1:0", *socket]
            log = subprocess.check_output(serve, env=environment, stderr=subprocess.STDOUT)
            daemons.callback(subprocess.run, [mvd, "stop", "--discard", *socket], env=environment)
            hosts += re.findall(r"tcp://(\S+)", log.decode())
        yield {**environment, "MVD_ADDRESS": "tcp://" + ",".join(hosts), "MVD_FORCE_TCP": "1"}


def train_mvd(
    text: Path, workers: int, out: Path, environment: dict[str, str] | None = None
) -> tuple[float, KeyedVectors]:
    """Time the whole command: reading, cutting into words, training and writing."""
    launcher = [str(BUILD / "bin/mvd"), "run", "-n", str(workers), "--"]
    worker = [str(BUILD / "bin/mvd-word2vec"), "--text", str(text), "--out", str(out)]
    seconds = timed(
        lambda: subprocess.run(
            launcher + worker, env=environment, check=True, stdout=subprocess.DEVNULL
        )
    )
    return seconds, KeyedVectors.load_word2vec_format(str(out))


def train_gensim(tokens: Path, workers: int) -> tuple[float, KeyedVectors]:
    """Time training alone, in gensim's fastest mode, which reads a file without the GIL."""
    model = Word2Vec(
        sg=1, vector_size=128, window=5, negative=5, sample=1e-4, min_count=5, workers=workers
    )
    model.build_vocab(corpus_file=str(tokens))
    seconds = timed(
        lambda: model.train(corpus_file=str(tokens), total_words=model.corpus_total_words, epochs=3)
    )
    return seconds, model.wv


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--text", type=Path, default=Path("/usr/share/dictd/gcide.dict.dz"))
    parser.add_argument("--pairs", default=datapath("wordsim353.tsv"), help="word, word, score")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--shards", type=int, default=0, help="also train once on so many")
    options = parser.parse_args()

    def report(name: str, seconds: float, vectors: KeyedVectors) -> None:
        spearman = vectors.evaluate_word_pairs(options.pairs)[1][0]
        print(f"{name:7}{seconds:6.1f} s  {len(vectors)} words  Spearman {spearman:.3f}")

    with tempfile.TemporaryDirectory() as scratch:
        tokens, out = Path(scratch, "tokens.txt"), Path(scratch, "out.vec")
        write_tokens(options.text, tokens)
        ratios = []
        for _ in range(options.rounds):
            results = {
                "mvd": train_mvd(options.text, options.workers, out),
                "gensim": train_gensim(tokens, options.workers),
            }
            for name, (seconds, vectors) in results.items():
                report(name, seconds, vectors)
            ratios.append(results["gensim"][0] / results["mvd"][0])
        if options.shards > 0:
            with shards(options.shards, Path(scratch)) as environment:
                report("shards", *train_mvd(options.text, options.workers, out, environment))
    print(f"mvd is {statistics.median(ratios):.2f}x as fast as gensim (median of the rounds)")


if __name__ == "__main__":
    main()
