"""`plait cache`, and the limit on the cache's size."""

import hashlib
import os
import time
from pathlib import Path

import pytest


@pytest.fixture
def folder(tool, tmp_path, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("PLAIT_CACHE_LIMIT", raising=False)
    return tmp_path / "cache" / "kernels"


def compile_kernel(tool, number):
    body = f"constant %c: f32[] = {number + 2} %y = Mul(%x, %c) output y = %y"
    Path("g.plait.txt").write_text(f"graph g(%x: f32[n]) {{ {body} }}")
    assert tool.json("run g.plait.txt -i [1]")["outputs"]["y"]["values"] == [number + 2]


def size_of(folder):
    return sum(-(-file.stat().st_size // 4096) * 4096 for file in folder.iterdir())


def test_it_shows_what_the_folder_holds(tool, folder):
    empty = {"folder": str(folder), "off_because": None, "limit_bytes": 512 << 20}
    assert tool.json("cache") == empty | {"entries": 0, "bytes": 0}
    assert "removed   0 entries" in tool("cache clear")
    assert not folder.exists()
    compile_kernel(tool, 0)
    compile_kernel(tool, 1)
    assert tool.json("cache show") == empty | {"entries": 2, "bytes": size_of(folder)}
    assert all(words in tool("cache") for words in (str(folder), "2 entries", "512 MiB"))


@pytest.mark.parametrize("clear", ["cache clear", "cache --clear"])
def test_clearing_leaves_what_is_not_the_caches(tool, folder, clear):
    compile_kernel(tool, 0)
    (entry,) = folder.iterdir()
    digests = [hashlib.md5(bytes([i])).hexdigest() for i in range(6)]
    for name, content, mode in [
        ("notes.txt", entry.read_bytes(), 0o600),
        (f"{entry.name}.loops", entry.read_bytes(), 0o600),
        (f"{entry.name}0", entry.read_bytes(), 0o600),
        (digests[0], b"a private file that is named by its digest", 0o600),
        (digests[1], digests[1].encode() + b"  a checksum\n", 0o644),
        (digests[2], b"", 0o600),
    ]:
        (folder / name).write_bytes(content)
        (folder / name).chmod(mode)
    (folder / digests[3]).mkdir(0o700)
    (folder / digests[4]).symlink_to(folder / "notes.txt")
    theirs, size = set(folder.iterdir()) - {entry}, 4096  # The entry takes one block.
    (folder / f"{digests[5]}.123.0").touch(0o600)  # What a writer leaves if it is killed.

    result = tool.json(clear)
    assert (result["removed_entries"], result["removed_bytes"], result["entries"]) == (2, size, 0)
    assert set(folder.iterdir()) == theirs


def test_the_limit_evicts_what_has_gone_unused_longest(tool, folder, monkeypatch):
    entries = []
    for number in range(3):
        compile_kernel(tool, number)
        entries += set(folder.iterdir()) - set(entries)
        os.utime(entries[-1], (time.time() - (9 - number) * 86400,) * 2)
    limit = size_of(folder) * 5 // 4
    monkeypatch.setenv("PLAIT_CACHE_LIMIT", str(limit))
    compile_kernel(tool, 0)
    compile_kernel(tool, 3)
    assert [entry.exists() for entry in entries] == [True, False, True]
    for number in range(4, 9):
        compile_kernel(tool, number)
        assert limit // 2 < size_of(folder) <= limit


def test_a_limit_of_nothing(tool, folder, monkeypatch):
    monkeypatch.setenv("PLAIT_CACHE_LIMIT", "0")
    compile_kernel(tool, 0)
    assert not folder.exists()


@pytest.mark.parametrize(
    ("text", "size"),
    [("100", 100), ("64k", 64 << 10), ("200MB", 200 << 20), ("1.5 GiB", 3 << 29), ("1T", 1 << 40)],
)
def test_spellings_of_the_limit(tool, folder, monkeypatch, text, size):
    monkeypatch.setenv("PLAIT_CACHE_LIMIT", text)
    assert tool.json("cache")["limit_bytes"] == size


@pytest.mark.parametrize("text", ["big", "-1", "nan", "2KM", "1,5G", "G"])
def test_a_limit_that_is_no_size_is_named_but_stops_no_run(tool, folder, monkeypatch, text):
    monkeypatch.setenv("PLAIT_CACHE_LIMIT", text)
    assert f'PLAIT_CACHE_LIMIT: expected a size such as 200M or 2G, got "{text}"' in tool.error(
        "cache"
    )
    compile_kernel(tool, 0)
    assert size_of(folder) > 0


def test_a_cache_that_is_off(tool, folder, monkeypatch):
    compile_kernel(tool, 0)
    folder.chmod(0o777)
    assert "only this user" in tool.json("cache")["off_because"]
    assert "nothing was removed" in tool.error("cache clear")
    assert size_of(folder) > 0
    monkeypatch.setenv("PLAIT_CACHE_DIR", "")
    assert tool.json("cache clear")["folder"] is None
    assert tool("cache").startswith("off       PLAIT_CACHE_DIR")
