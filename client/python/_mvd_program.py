"""The `mvd` command: it becomes the program that the wheel carries, and imports no NumPy."""

import os
import signal
import sys


def main() -> None:
    # Python ignores these two, and so would the program and every worker that it starts.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = os.path.join(os.path.dirname(__file__), "mvd", "bin", "mvd")
    os.execv(program, [program, *sys.argv[1:]])
