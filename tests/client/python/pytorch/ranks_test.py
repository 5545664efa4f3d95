import gzip
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from support import DATA, EXAMPLES, output, ranks, run

pytest.importorskip("torch")

SCRIPT = Path(__file__).with_name("training_script.py")
TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
TORCHRUN += ["--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0", "--local_addr=127.0.0.1"]


@pytest.fixture(autouse=True)
def no_served_daemon(daemon, monkeypatch, tmp_path):
    monkeypatch.delenv("MVD_ADDRESS")
    monkeypatch.setenv("MVD_RUNTIME_DIR", os.environ["MVD_RUNTIME_DIR"] + "/jobs")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.chdir(tmp_path)


def digests(command):
    return [line for line in output(command).splitlines() if line.startswith("digest")]


def test_ddp_takes_one_processs_step_with_the_same_bits_however_it_is_launched():
    under_torchrun = digests([*TORCHRUN, SCRIPT, "ddp"])
    spawned = digests([sys.executable, SCRIPT, "spawn"])
    averaged = digests(ranks(2, [sys.executable, SCRIPT, "averaged"]))
    assert (len(under_torchrun), len(spawned), len(averaged)) == (8, 4, 2)
    assert spawned == under_torchrun[:2] + averaged


def test_lightning():
    if importlib.util.find_spec("pytorch_lightning") is None:
        pytest.skip("Lightning is not installed")
    assert len(digests([sys.executable, SCRIPT, "lightning"])) == 4


def test_accelerate():
    if importlib.util.find_spec("accelerate") is None:
        pytest.skip("accelerate is not installed")
    assert len(digests([*TORCHRUN, SCRIPT, "accelerate"])) == 2


def test_children_that_are_passed_a_model_share_its_table():
    output([sys.executable, SCRIPT, "hogwild"])


def test_with_no_averaging_ranks_share_a_table_and_step_when_they_like():
    output(ranks(2, [sys.executable, SCRIPT, "unsynchronised"]))


def test_a_rank_that_comes_just_as_the_table_moves_on_gets_the_new_one():
    output(ranks(2, [sys.executable, SCRIPT, "late_rank"]))


def criteo_like(path, count=6000):
    random = np.random.default_rng(0)
    fields = random.integers(40, size=(count, 26))
    labels = (fields[:, 0] < 20) ^ (random.random(count) < 0.05)
    with gzip.open(path, "wt") as file:
        for label, row in zip(labels, fields, strict=True):
            numbers = [str(value * 9) * (value % 3 > 0) for value in row[13:].tolist()]
            print(int(label), *numbers, *(f"{v * 0x51ED27A:08x}" for v in row), sep="\t", file=file)
    return path


@pytest.mark.parametrize("data", ["planted", "adult"])
def test_the_click_through_example_learns_as_with_pytorchs_layers(data, tmp_path):
    files = [DATA / "csv/adult-train.csv", DATA / "csv/adult-test.csv"]
    if data == "planted":
        files = [criteo_like(tmp_path / "day.gz")]
    elif not files[0].exists():
        pytest.skip(f"there is no {files[0]}")
    example = [EXAMPLES / "click_through.py", *files, "--epochs=2"]
    ours = [*TORCHRUN, *example] if data == "planted" else [sys.executable, *example]
    theirs = [sys.executable, *example, "--layers=pytorch"]
    first, second = (float(output(command).split()[-1]) for command in (ours, theirs))
    assert first > 0.9
    # The two start from other values, and the planted data holds out only 600 examples.
    assert first == pytest.approx(second, abs=0.003 if data == "adult" else 0.01)
    if data == "planted":
        narrow = output([sys.executable, *example, "--dtype=bfloat16", "--serve-int8"])
        assert float(narrow.split()[-1]) == pytest.approx(first, abs=0.01)


def test_click_logs_are_read_as_people_save_them(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    from click_log import read_log

    def read(*texts, label=None, quantities=()):
        for number, text in enumerate(texts):
            (tmp_path / str(number)).write_bytes(text.encode())
        log = read_log(list(map(str, range(len(texts)))), label, None, 1, quantities)
        return [each.tolist() for each in (*log.train, *log.held_out)]

    rows = [["abc"[n % 3], str(10**n), "ny"[n % 2]] for n in range(20)]
    clean = read("\n".join(map(",".join, rows)))
    assert clean[1] == [0, 1] * 9
    assert read("\ufeff\r\n" + ".\r\n\r\n".join(map(", ".join, rows))) == clean
    assert read("kind;size;bought\n" + "\n".join(f'"{a}";{b};{c}' for a, b, c in rows)) == clean
    assert read("\n".join(f"{c}\t{a}\t{b}" for a, b, c in rows)) == clean
    assert read("\n".join(f"{a}|{c}|{b}" for a, b, c in rows), label=1) == clean
    close = "\n".join(f"{1000 + n},{n % 2}" for n in range(20))
    assert [len(np.unique(read(close, quantities=each)[0])) for each in ([], [0])] == [18, 1]
    with pytest.raises(ValueError, match="names of their columns"):
        read("id,bought\n" + close, "size,bought\n" + close)
    for text, cause in [
        ('a,1\n"b,0\nc",1', "line 2: a quote"),
        ("a,1\nb,2,3", "line 2"),
        ("", "expected lines"),
        ("a,x\nb,y\n" * 9, "--label"),
    ]:
        with pytest.raises(ValueError, match=cause):
            read(text)
    failed = run([sys.executable, EXAMPLES / "click_through.py", "absent.csv"])
    assert failed.returncode == 1
    assert "absent.csv" in failed.stderr
