"""Jobs under torchrun, on two hosts that are network namespaces."""

import sys
import textwrap

import pytest
from support import SOURCE, output, run

pytest.importorskip("torch")

SCRIPT = """
    import os, subprocess, sys
    import torch
    from torch import distributed, nn
    import mvd.torch

    session = mvd.connect()  # before any process group
    rank, attempts = int(os.environ["RANK"]), session.ensure("attempts", 1, lifetime="job")
    with session.join() as group:
        attempts.add(..., 0.5)
        group.barrier()
        is_first_attempt = attempts.get()[0] == 1
        group.barrier()
    if is_first_attempt:
        sys.exit(1)

    def model_of(layers):
        torch.manual_seed(1)
        bag = layers.EmbeddingBag.from_pretrained(torch.randn(300, 8), freeze=False, sparse=True)
        return nn.Sequential(bag, nn.Linear(8, 1))

    def train(model, rows):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for _ in range(5):
            ids, targets = torch.randint(300, (16, 3)), torch.rand(16, 1)
            optimizer.zero_grad()
            nn.functional.mse_loss(model(ids[rows]), targets[rows]).backward()
            optimizer.step()

    store = distributed.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
    ours = model_of(mvd.torch)
    train(nn.parallel.DistributedDataParallel(ours), slice(rank, None, 2))
    theirs = model_of(nn)
    train(theirs, slice(None))
    torch.testing.assert_close(dict(ours.state_dict()), dict(theirs.state_dict()))
    child = "import mvd; print(mvd.connect().address)"
    subprocess.run([sys.executable, "-c", child], env={**os.environ}, check=True)
    distributed.barrier()
"""


def test_ddp_on_two_hosts_needs_no_address_also_after_a_restart(tmp_path, monkeypatch):
    if run(["sh", "-c", "unshare --net --mount ip link add type veth"]).returncode != 0:
        pytest.skip("this needs ip, and the privilege to make network namespaces")
    (tmp_path / "script.py").write_text(textwrap.dedent(SCRIPT))
    monkeypatch.delenv("MVD_ADDRESS")
    monkeypatch.setenv("LAUNCHER", "torchrun")
    on_machines = [SOURCE / "tests/cluster/on_machines", "2", "1", sys.executable]
    first, second = output([*on_machines, "--max-restarts", "1", tmp_path / "script.py"]).split()
    assert first == second
    assert [host.split(":")[0] for host in first[6:].split(",")] == ["10.9.0.1", "10.9.0.2"]
