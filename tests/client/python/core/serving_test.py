import contextlib
import json
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from urllib.parse import quote

import numpy as np
from conftest import answers
from support import EXAMPLES, PATIENCE, PROGRAM, eventually, output, report

import mvd

WORDS = ["tea", "café", "a&b", "stone", "rock", "sand"]


def publish(folder, version):
    """The word of that number is the nearest to the first, and every row ends in the version."""
    rows = np.eye(6, 7)
    rows[version, 0], rows[:, 6] = 2, version / 64
    lines = [" ".join([word, *map(str, row)]) for word, row in zip(WORDS, rows, strict=True)]
    (folder / "words.txt").write_text("\n".join(lines), encoding="utf-8")
    output([PROGRAM, "load", "words", folder / "words.txt", "--replace"])


@contextlib.contextmanager
def service():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]

        def ask(target):
            with contextlib.closing(HTTPConnection("127.0.0.1", port, timeout=PATIENCE)) as link:
                link.request("GET", target)
                reply = link.getresponse()
                return reply.status, json.load(reply)

        command = [sys.executable, "-B", "-m", "gunicorn", "-w", "2", "--no-control-socket"]
        command += ["--chdir", EXAMPLES, "-b", f"fd://{listener.fileno()}"]
        with subprocess.Popen(
            [*command, 'serve:Service("words")'], pass_fds=[listener.fileno()]
        ) as server:
            try:
                yield ask
            finally:
                server.terminate()


def test_the_service_answers_from_whole_versions_through_replacements_and_restarts(
    tmp_path, daemon
):
    def load(ask):
        count = 0
        while not done.is_set():
            status, answer = ask("/neighbours?word=tea&k=1")
            assert status == 200
            (best,) = answer["neighbours"]
            last = WORDS.index(best["word"]) / 64
            assert np.isclose(
                best["cosine"], (2 + last**2) / np.sqrt((1 + last**2) * (5 + last**2))
            )
            count += 1
        return count

    def await_version(version):
        expected = 200, {"word": "tea", "vector": [1, 0, 0, 0, 0, 0, version / 64]}
        eventually(lambda: all(ask("/vector?word=tea") == expected for _ in range(20)))

    done = threading.Event()
    with service() as ask, ThreadPoolExecutor(2) as clients, contextlib.ExitStack() as stack:
        stack.callback(done.set)
        assert ask("/vector?word=tea")[0] == 503
        publish(tmp_path, 1)
        await_version(1)
        assert ask(f"/vector?word={quote('café')}")[1]["vector"][:2] == [2, 1]
        assert len(ask(f"/neighbours?word={quote('a&b')}")[1]["neighbours"]) == 5
        refused = [
            "/vector?word=no",
            "/",
            "/vector",
            "/neighbours?word=tea&k=x",
            "/vector?word=%ff",
        ]
        assert [ask(target)[0] for target in refused] == [404, 404, 400, 400, 400]

        loads = [clients.submit(load, ask) for _ in range(2)]
        for version in 2, 3:
            publish(tmp_path, version)
            await_version(version)
        eventually(lambda: report("stat")["old_versions"] == [])

        address = report("stat")["socket"]
        output([PROGRAM, "stop"])
        daemon.wait(PATIENCE)
        await_version(3)
        output([PROGRAM, "serve", "--detach"])
        eventually(lambda: answers(address))
        publish(tmp_path, 4)
        await_version(4)
        done.set()
        assert all(each.result() > 0 for each in loads)


def test_stat_names_who_holds_an_old_version(session):
    held = session.publish("t", np.zeros((3, 2)))
    mvd.Sparse(np.eye(2)).publish(session, "a")
    matrix = mvd.Sparse.open(session, "a")
    for name in "ta":
        mvd.Sparse(np.eye(3)).publish(session, name, replace=True)
    (old,) = report("stat", "t")["old_versions"]
    assert [holder["pid"] for holder in old["holders"]] == [os.getpid()]
    assert {each["name"] for each in report("stat")["old_versions"]} == {"a", "t"}
    assert f"held by {os.getpid()} " in output([PROGRAM, "stat"])
    del held, matrix
    eventually(lambda: report("stat")["old_versions"] == [])
