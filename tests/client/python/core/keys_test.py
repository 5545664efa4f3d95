import json
import struct

import numpy as np
import pytest
from support import PROGRAM, output, report, run

import mvd

WORDS = ["", "a", "b\0c", "naïve", "日本語", "😀" * 40]


def test_strings_of_any_shape_and_container_are_keys(session):
    table = session.ensure("t", cols=2, kind="keyed", key_type="str", optimizer="sgd")
    table.set(WORDS, np.arange(12).reshape(6, 2))
    assert table["a"].tolist() == [2, 3]
    assert table.get([["a", ""], ["naïve", "new"]])[..., 0].tolist() == [[2, 0], [6, 0]]
    for keys in (np.array(WORDS), np.array(WORDS, object), np.array(WORDS, "T"), tuple(WORDS)):
        assert table.get(keys)[:, 0].tolist() == [0, 2, 4, 6, 8, 10]
    assert table.get(np.array(WORDS, object)[::-2])[:, 0].tolist() == [10, 6, 2]
    assert table.get([]).shape == (0, 2)
    assert list(table) == table.keys().tolist() == sorted(WORDS)
    assert ("a" in table, "A" in table, table.key_type) == (True, False, "str")
    assert mvd.top_k(table, [[1, 0], [-1, 0]], 2)[1].tolist() == [WORDS[:3:-1], WORDS[:2]]
    assert mvd.pool(table, ["a", "naïve", "a"], [0, 3], padding="naïve").tolist() == [[4, 6]]
    mvd.update_rows(table, "add", ["new"], mvd.Rows(["a"]), mvd.Rows(["naïve"]))
    assert mvd.reduce_rows(table, "dot", "new", "a") == 8 * 2 + 10 * 3
    seen = []
    mvd.transform_rows(table, ..., lambda key, first, row: seen.append(key))
    assert seen == sorted([*WORDS, "new"])
    for wrong in (1, [1], [b"a"], ["a", None], np.arange(2), range(2), [["a"], ["b", "c"]]):
        with pytest.raises(TypeError, match="must be strings"):
            table.add(wrong, 1)
    with pytest.raises(UnicodeEncodeError):
        table.add("\ud800", 1)
    assert len(table) == 7


@pytest.mark.parametrize(
    ("keys", "dtype"), [([-17, 5], "i8"), ([3, 2**63 + 1], "u8"), (np.array([1, 2], "u8"), "u8")]
)
def test_integer_keys_come_back_as_they_went_in(session, tmp_path, keys, dtype):
    table = session.ensure("t", cols=1, kind="keyed")
    for key, value in zip(keys, (2, 1), strict=True):
        table.set(key, value)
    mvd.save(session, "t", tmp_path / "v.npy", keys=tmp_path / "k.npy")
    for found in (table.keys(), mvd.top_k(table, [1], 2)[1], np.load(tmp_path / "k.npy")):
        assert (found.tolist(), found.dtype) == (list(keys), dtype)
    assert table.get().tolist() == np.load(tmp_path / "v.npy").tolist() == [[2], [1]]
    seen = []
    mvd.transform_rows(table, ..., lambda key, first, row: seen.append(key))
    assert sorted(seen) == list(keys)
    assert mvd.reduce_rows(table, "dot", ..., keys) == mvd.reduce_rows(table, "dot", keys, ...) == 5


@pytest.mark.parametrize("form", ["<U50", ">U50", "S"])
def test_the_commands_take_numpys_strings_and_give_them_back(session, tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    np.save("k.npy", np.array([word.encode() if form == "S" else word for word in WORDS], form))
    np.save("v.npy", np.arange(6, dtype="f4"))
    load = [PROGRAM, "load", "t", "v.npy", "--keys", "k.npy"]
    assert "--max-keys is 5" in run([*load, "--max-keys", "5"]).stderr
    output([*load, "--max-keys", "9", "--ttl", "2h", "--admit-after", "3"])
    table = session.open("t")
    assert (table.evict, table.admit_after) == (mvd.Evict(9, "lru", 7200), 3)
    assert report("stat", "t").items() >= {"key_type": "str", "keys": 6, "rows": None}.items()

    output([PROGRAM, "save", "t", "o.npy", "--keys", "o_k.npy"])
    expected = dict(zip(WORDS, range(6), strict=True))
    assert dict(zip(np.load("o_k.npy"), np.load("o.npy")[:, 0], strict=True)) == expected
    output([PROGRAM, "save", "t", "o.safetensors"])
    data = (tmp_path / "o.safetensors").read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    first, end = json.loads(data[8:start])["t.keys"]["data_offsets"]
    assert json.loads(data[start + first : start + end]) == sorted(WORDS)

    for keys, cause in [(["a"] * 6, "key 'a'"), (np.array(WORDS, object), "astype")]:
        np.save("k.npy", keys)
        assert cause in run([*load, "--replace"]).stderr


def test_numpy_reads_keys_that_carry_their_initial_values(session, tmp_path):
    table = session.ensure("t", cols=3, kind="keyed", init=mvd.Uniform(1, 2))
    table.set([4, 2], 0)
    files = {"path": tmp_path / "v.npy", "keys": tmp_path / "k.npy"}
    mvd.save(session, "t", **files)
    assert np.load(files["keys"]).tolist() == np.load(files["keys"], "r").tolist() == [2, 4]
    mvd.load(session, "copy", **files, grow=True)
    copy = session.open("copy")
    copy.add(range(500), 0)
    assert np.array_equal(copy.get(range(500)), table.get(range(500)))


def test_a_resized_table_keeps_its_rows(session):
    table = session.ensure("t", 2, 1, kind="keyed")
    table.set([7, 8], 1)
    with pytest.raises(mvd.FullError, match="resize"):
        table.set(9, 1)
    session.resize("t", None).set(9, 2)
    assert table.latest().get().tolist() == [[1], [1], [2]]
