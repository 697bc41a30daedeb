"""A stale, cut or read-only cache is rebuilt or worked round."""

import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import pytest

from fleetgate.core import cache
from fleetgate.scenarios.maps import MapId
from fleetgate.sim.twin import map_cache
from fleetgate.sim.twin.road_network import encode

MAP = MapId(60, False, 1, 0)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv(cache.VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    return tmp_path / "cache"


def entries(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())


@pytest.mark.parametrize("damage", [lambda x: x[:-1], lambda x: b"", lambda x: x[:-1] + b"?", lambda x: x + b"\0"])
def test_a_damaged_entry_reads_as_missing(folder, damage):
    cache.write("a", "1", b"content")
    assert cache.read("a", "1") == b"content"
    (entry,) = entries(folder)
    entry.write_bytes(damage(entry.read_bytes()))
    assert cache.read("a", "1") is None


def test_a_stale_or_misplaced_entry_reads_as_missing(folder):
    cache.write("a", "1", b"content")
    assert cache.read("a", "2") is None
    entries(folder)[0].rename(entries(folder)[0].with_name("b"))
    assert cache.read("b", "1") is None


def test_concurrent_writers_leave_one_whole_entry_and_readers_see_no_part(folder):
    def write_and_read(number):
        cache.write("a", "1", bytes([number]) * 200_000)
        return cache.read("a", "1")

    with ThreadPoolExecutor(8) as threads:
        assert all(len(data) == 200_000 and len(set(data)) == 1 for data in threads.map(write_and_read, range(64)))
    assert len(entries(folder)) == 1


def test_an_unwritable_cache_gives_way_to_a_private_folder_and_then_to_none(folder, tmp_path, caplog):
    folder.touch()  # a file in the way stops root too, which permissions would not
    cache.write("a", "1", b"content")
    assert cache.read("a", "1") == b"content"

    (spare,) = (tmp_path / "tmp").iterdir()
    spare.chmod(0o777)
    assert cache.read("a", "1") is None, "others could have written it"
    cache.write("b", "1", b"content")
    assert len(entries(spare)) == 1
    assert "set FLEETGATE_CACHE to a writable folder" in caplog.text


def test_an_entry_that_others_could_have_written_is_not_read(folder):
    mask = os.umask(0)
    try:
        cache.write("a", "1", b"content")
    finally:
        os.umask(mask)
    assert cache.read("a", "1") == b"content"
    entries(folder)[0].chmod(0o664)
    assert cache.read("a", "1") is None


def test_a_map_is_built_once_and_again_when_its_entry_is_cut_or_outdated(folder, monkeypatch):
    load, asked, build = map_cache.load_map.__wrapped__, [], map_cache._builder.build
    monkeypatch.setattr(map_cache._builder, "build", lambda map_id: asked.append(map_id) or build(map_id))
    first = encode(load(MAP))
    assert (encode(load(MAP)), len(asked)) == (first, 1)
    (entry,) = entries(folder)
    os.truncate(entry, entry.stat().st_size // 2)
    assert (encode(load(MAP)), len(asked)) == (first, 2)
    monkeypatch.setattr(map_cache, "_STAMP", "a later one")
    assert (encode(load(MAP)), encode(load(MAP)), len(asked)) == (first, first, 3)


def test_a_map_builder_that_dies_is_named_and_replaced(caplog):
    first = map_cache._builder.build(MAP)
    map_cache._builder._pool._workers[0].process.kill()
    assert map_cache._builder.build(MAP) == first
    assert "was killed by SIGKILL" in caplog.text


KERNEL = """
import sys
from pathlib import Path
from fleetgate.core import cache
import fleetgate
fleetgate.__path__.append(sys.argv[1] + "/fleetgate")
cache.SOURCE_ROOT = Path(sys.argv[1])
from fleetgate.caller import twice
if sys.argv[2:]:
    Path(sys.argv[1], "fleetgate/callee.py").write_text(sys.argv[2])
print(twice(), len(twice.stats.cache_hits))
"""


@pytest.mark.long
def test_compiled_code_is_reused_until_a_callee_changes_or_its_entry_is_cut(folder, tmp_path):
    package, header = tmp_path / "fleetgate", "from fleetgate.core.jit import helper, kernel\n"
    package.mkdir()
    (package / "caller.py").write_text(f"{header}from fleetgate.callee import f\n@kernel\ndef twice(): return 2 * f()")

    def run(*values):
        """A second value is written between the import and the first call."""
        first, *later = (f"{header}@helper\ndef f(): return {value}" for value in values)
        (package / "callee.py").write_text(first)
        return subprocess.check_output([sys.executable, "-B", "-c", KERNEL, tmp_path, *later], text=True).split()

    assert [run(1), run(1), run(2)] == [["2", "0"], ["2", "1"], ["4", "0"]]
    os.truncate(entries(folder)[0], 100)
    assert [run(2), run(2)] == [["4", "0"], ["4", "1"]]
    assert [run(3, 4), run(4)] == [["6", "0"], ["8", "0"]]
