import importlib.util
import os
import socket
import sys

import numpy as np
import pytest
from support import DATA, EXAMPLES, code_in, output, python, ranks

import mvd

torch = pytest.importorskip("torch")
pytest.importorskip("mvd.torch")


def test_the_order_of_imports_changes_nothing():
    code = """
        {}
        threads = torch.get_num_threads()
        torch.manual_seed(0)
        values = torch.rand(50_000, 64)
        before = float(values.sum())
        table = mvd.connect(threads=3).ensure("w", 50_000, 64, lifetime="job")
        table.add(torch.randperm(50_000), values)
        product = mvd.multiply(table.get(range(500)), values[:500].T)
        assert (torch.get_num_threads(), float(values.sum())) == (threads, before)
        print(threads, before, product.sum(), mvd.reduce_rows(table, "sum"))
    """
    alone = output([sys.executable, "-c", "import torch; print(torch.get_num_threads())"])
    first, second = (
        output([sys.executable, "-c", "if True:" + code.format(imports)])
        for imports in ("import mvd, torch", "import torch, mvd")
    )
    assert first == second
    assert first.split()[0] == alone.strip()


class Rows(torch.utils.data.Dataset):
    def __init__(self, table, reads):
        self.table, self.reads = table, reads

    def __len__(self):
        return len(self.table)

    def __getitem__(self, index):
        self.reads.add(index, 1)
        return self.table[index]


@pytest.mark.filterwarnings("ignore:.*(fork|worker processes)")
@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_loader_workers_read_and_write_tables(session, method):
    table = session.ensure("w", 40, 3, init=mvd.Uniform(0, 1), lifetime="job")
    rows = Rows(table, session.ensure("reads", 40, dtype=int))
    session.join()
    loader = torch.utils.data.DataLoader(rows, 8, num_workers=2, multiprocessing_context=method)
    assert torch.equal(torch.cat(list(loader)), torch.from_numpy(table.get()))
    assert rows.reads.get().tolist() == [1] * 40
    session.join().barrier()  # the workers' ends have not taken the rank away


def test_dense_parameters_stay_the_same_on_all_ranks():
    code = """
        import torch, mvd.torch
        group = mvd.connect().join()
        torch.manual_seed(group.rank)
        kinds = (torch.float32, torch.bfloat16, torch.float32, torch.float32)
        all = [torch.nn.Parameter(torch.rand(3, 2).T.to(kind)) for kind in kinds]
        steps = torch.tensor(group.rank)
        mvd.torch.broadcast_parameters([*all, steps], group, 1)
        torch.manual_seed(1)
        assert torch.equal(all[0], torch.rand(3, 2).T) and steps == 1
        ramp = torch.arange(6.0).view(2, 3)
        sum((p * ramp).sum() * (1 + group.rank) for p in all[: 2 + group.rank]).backward()
        mvd.torch.average_gradients(all, group)
        assert [p.grad.tolist() for p in all[:3]] == [(ramp * f).tolist() for f in (1.5, 1.5, 1)]
        assert all[3].grad is None
        print("same")
    """
    assert output(ranks(2, python(code))).count("same") == 2


def test_buffers_of_any_dense_layout_are_broadcast():
    code = """
        import torch, mvd.torch
        group = mvd.connect().join()
        def buffers(value):
            return [
                torch.full((1, 4), value)[:, 0],
                torch.empty(0, 3),
                torch.full((2,), value * 1j).conj(),
                torch.tensor(value > 1),
            ]
        own = buffers(1.0 + group.rank)
        mvd.torch.broadcast_parameters(own, group, 1)
        assert all(map(torch.equal, own, buffers(2.0)))
        print("same")
    """
    assert output(ranks(2, python(code))).count("same") == 2


def test_what_is_no_dense_tensor_is_not_broadcast(session):
    model, group = torch.nn.Linear(2, 2), session.join()
    for given in (model, model.state_dict(), model.named_parameters()):
        with pytest.raises(TypeError, match=r"model\.parameters\(\)"):
            mvd.torch.broadcast_parameters(given, group)
    with pytest.raises(TypeError, match="dense"):
        mvd.torch.broadcast_parameters(torch.ones(2).to_sparse(), group)


def test_the_manual_runs(session):
    output(ranks(2, code_in("docs/pytorch.md")))
    assert 4000 < session.open("items").get_state("steps").sum() <= 2 * 10 * 32 * 8


def load_example():
    spec = importlib.util.spec_from_file_location("example", EXAMPLES / "link_prediction.py")
    example = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(example)
    return example


def plain_auc(session, path):
    """Of the example, from its first weights, with PyTorch's own embedding and optimizer."""
    example = load_example()
    options = example.parse([str(path)])
    edges = example.read_edges(path)
    nodes, places = np.unique(edges, return_inverse=True)
    graph = example.split(places.reshape(edges.shape))
    init = mvd.Normal(0, example.DEVIATION, options.seed)
    with session.ensure("first", 1, options.width, kind="keyed", init=init) as table:
        first = torch.from_numpy(table.get(nodes))
    session.remove("first")
    embedding = torch.nn.Embedding.from_pretrained(first, freeze=False, sparse=True)
    torch.manual_seed(options.seed)
    torch.sparse.check_sparse_tensor_invariants.disable()
    model = example.Model(embedding, options.width)
    optimizers = (
        torch.optim.Adagrad(embedding.parameters(), options.lr),
        torch.optim.Adam(model.relation.parameters(), example.DENSE_LR),
    )
    for batch in example.batches(graph, options, rank=0, ranks=1):
        example.loss_of(model, batch).backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
    return example.held_out_auc(model, graph)


@pytest.mark.parametrize("graph", ["planted", "wiki-Vote"])
def test_link_prediction_under_torchrun_is_as_good_as_plain_pytorch(session, graph, tmp_path):
    path = DATA / "graph/wiki-Vote.txt"
    if graph == "planted":
        path, random = tmp_path / "edges.txt", np.random.default_rng(0)
        keys = random.integers(1 << 62, size=(20, 50))
        np.savetxt(
            path,
            keys[random.integers(20, size=(30000, 1)), random.integers(50, size=(30000, 2))],
            "%d",
        )
    elif not path.exists():
        pytest.skip(f"there is no {path}")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    torchrun += ["--master_addr=127.0.0.1", f"--master_port={port}"]
    ours = float(output([*torchrun, EXAMPLES / "link_prediction.py", path]).split()[-1])
    assert ours > 0.9
    assert ours == pytest.approx(plain_auc(session, path), abs=0.003)


def test_edge_lists_are_read_as_people_save_them(tmp_path):
    example, path = load_example(), tmp_path / "edges"
    lines = [f"{node}\t{node + 1}" for node in range(20)]
    path.write_bytes(("\ufeff# from to\r\n" + " 0.5 \r\n\r\n".join(lines * 2) + " 1").encode())
    assert example.read_edges(path).tolist() == [[node, node + 1] for node in range(20)]
    for text, cause in (("from to\n1 2", "'from'"), ("1,2", "'1,2'"), ("# none", "0 edges")):
        path.write_text(text)
        with pytest.raises(ValueError, match=cause):
            example.read_edges(path)


@pytest.mark.parametrize("served", [False, True])
def test_tables_and_the_snapshot_last_through_a_restart_by_torchrun(served, tmp_path, monkeypatch):
    if not served:
        monkeypatch.delenv("MVD_ADDRESS")
        monkeypatch.setenv("MVD_RUNTIME_DIR", os.environ["MVD_RUNTIME_DIR"] + "/jobs")
    script = tmp_path / "train.py"
    script.write_text("""if True:
        import os, mvd
        session = mvd.connect()
        group, table = session.join(), session.ensure("w", 1, 1, lifetime="job")
        version = getattr(group.load_snapshot(), "version", 0)
        table.add([0], 1)
        group.save_snapshot(version + 1, b"")
        if group.rank == 0:
            print(version, table.get().item(), flush=True)
        group.barrier()
        os._exit(int(version == 0))
    """)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc_per_node=2"]
    torchrun += ["--max_restarts=1", "--rdzv_backend=c10d", "--rdzv_endpoint=127.0.0.1:0"]
    torchrun += ["--local_addr=127.0.0.1"]
    assert output([*torchrun, script]).splitlines() == ["0 2.0", "1 4.0"]


def test_the_ranks_of_spawn_are_one_job_with_no_daemon_served(tmp_path, monkeypatch):
    monkeypatch.delenv("MVD_ADDRESS")
    monkeypatch.setenv("MVD_RUNTIME_DIR", os.environ["MVD_RUNTIME_DIR"] + "/jobs")
    script = tmp_path / "train.py"
    script.write_text("""if True:
        import os, mvd, torch.multiprocessing
        def train(rank, barrier):
            os.environ["MASTER_PORT"] = "29500"
            table = mvd.connect().ensure("w", 1, 1)
            table.add([0], 1)
            barrier.wait()
            assert table.get().item() == 2
        if __name__ == "__main__":
            barrier = torch.multiprocessing.get_context("spawn").Barrier(2)
            torch.multiprocessing.spawn(train, (barrier,), nprocs=2)
    """)
    output([sys.executable, script])
