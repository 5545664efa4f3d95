import sys

import numpy as np
from support import EXAMPLES, PROGRAM, output, started


def test_readers_answer_from_whole_versions_while_the_table_is_replaced(tmp_path):
    def publish(version):
        rows = np.eye(6, dtype="f4")
        rows[version, 0] = 2  # so it is the row most like row 0
        np.save(tmp_path / "model.npy", rows)
        output([PROGRAM, "load", "model", tmp_path / "model.npy", "--replace"])

    def ask(reader, query):
        print(query, file=reader.stdin)
        return reader.stdout.readline().strip()

    publish(1)
    command = [sys.executable, EXAMPLES / "serve.py", "model", "-k", "2"]
    with started(command) as first, started(command) as second:
        for version in range(1, 5):
            publish(version)
            assert ask(first, 0) == ask(second, 0) == f"{version}:2 0:1"
        assert ask(first, 6).startswith("error: ")
        assert ask(first, "x").startswith("error: ")
        assert ask(first, 0) == "4:2 0:1"
