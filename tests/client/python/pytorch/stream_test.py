"""The example that trains on a stream while a follower serves it."""

import contextlib
import os
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from support import EXAMPLES, PROGRAM, eventually, report, run, started

import mvd

pytest.importorskip("torch")

FIELDS, KEYS, BATCH = 3, 200, 128
EXAMPLE = [sys.executable, EXAMPLES / "click_stream.py"]
TRAIN = [*EXAMPLE, "train", "--keys", str(KEYS), "--batch", str(BATCH), "--lr", "0.1"]
PROBES = [["0", "1", "2"], ["1", "0", "700"], ["3", "400", "0"]]


def feed(trainer, random):
    """A click needs the first two values to be both even or both odd. Rare ones keep coming."""
    values = random.zipf(1.3, (BATCH, FIELDS)) % 10_000 - 1
    labels = (values[:, 0] % 2 == values[:, 1] % 2).astype(int)
    np.savetxt(trainer.stdin, np.column_stack([labels, values]), "%d", "\t")
    trainer.stdin.flush()


def in_int8(row):
    fraction, exponent = np.frexp(np.abs(row).max() / np.float32(127))
    scale = np.ldexp(np.floor(fraction * 2**17), exponent - 17)  # as docs/narrow.md has it
    return np.rint(row / scale) * scale


def chances(source):
    """What the model in the source gives each probe, from rows that were rounded to int8."""
    top = source.open("clicks.top").get()
    tables = [source.open(f"clicks.{field}") for field in range(FIELDS)]
    for probe in PROBES:
        rows = np.array([in_int8(table.get(key)) for table, key in zip(tables, probe, strict=True)])
        inputs = [*rows.flat, *(rows @ rows.T)[np.triu_indices(FIELDS, 1)], 1]
        yield 1 / (1 + np.exp(-np.maximum(top[:, :-1] @ inputs, 0) @ top[:, -1]))


class Asker(threading.Thread):
    def __init__(self, server):
        super().__init__()
        self.server, self.answers, self.is_done = server, [], False

    def run(self):
        while not self.is_done:
            for number, probe in enumerate(PROBES):
                self.server.stdin.write("\t".join(probe) + "\n")
                self.answers.append((number, float(self.server.stdout.readline())))
            time.sleep(0.005)


def test_no_wrong_answer_is_served_while_each_process_is_killed(daemon):
    random, source = np.random.default_rng(1), mvd.connect()
    address = os.environ["MVD_ADDRESS"]
    follower = f"{address}.follower"
    follow = [PROGRAM, "serve", "--socket", follower, "--follow", address, "--type", "i8"]
    states, losses = [], []

    def lag():
        done = run([PROGRAM, "stat", "--socket", follower])
        return report("stat", "--socket", follower)["lag"] if done.returncode == 0 else None

    def train_and_serve(steps):
        for _ in range(steps):
            feed(trainer, random)
            losses.append(float(trainer.stdout.readline()))
            states.append(list(chances(source)))
            time.sleep(0.005)
        eventually(lambda: not asker.is_alive() or any(map(is_latest, asker.answers[-1:])))
        assert asker.is_alive(), server.stderr.read()

    def is_latest(numbered):
        number, answer = numbered
        return answer == pytest.approx(states[-1][number], abs=2e-6)

    with contextlib.ExitStack() as stack:
        for socket in (address, follower):
            stack.callback(run, [PROGRAM, "stop", "--discard", "--socket", socket])
        trainer = stack.enter_context(started(TRAIN))
        feed(trainer, random)
        losses.append(float(trainer.stdout.readline()))
        states.append(list(chances(source)))
        following = stack.enter_context(started(follow))
        eventually(lambda: lag() is not None)
        server = stack.enter_context(started(["env", f"MVD_ADDRESS={follower}", *EXAMPLE, "serve"]))
        asker = Asker(server)
        asker.start()
        stack.callback(asker.join)
        stack.callback(setattr, asker, "is_done", True)
        train_and_serve(40)

        feed(trainer, random)
        time.sleep(0.002)
        trainer.kill()
        trainer.wait()
        states.append(list(chances(source)))
        trainer = stack.enter_context(started(TRAIN))
        train_and_serve(40)

        daemon.kill()
        daemon.wait()
        subprocess.run([PROGRAM, "serve", "--detach"], check=True)
        train_and_serve(40)

        following.kill()
        following.wait()
        answered = len(asker.answers)
        eventually(lambda: len(asker.answers) > answered + 10 or not asker.is_alive())
        stack.enter_context(started(follow))
        train_and_serve(40)
        assert report("stat", "clicks.0")["evictions"] > KEYS
        assert report("stat", "--socket", follower, "clicks.0")["type"] == "i8"

    known = np.array(states)
    nearest = [np.abs(known[:, number] - answer).min() for number, answer in asker.answers]
    assert max(nearest) < 2e-6
    assert len(set(asker.answers)) > 8 * len(PROBES)
    assert np.mean(losses[-10:]) < 0.75 * losses[0]
