"""The code cache is private and bounded, and any failure of it causes only recompilation."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.processes import run_python, start_python, wait_for_exit
from tfparser.network.backends.native.codegen import code_cache

pytestmark = pytest.mark.skipif(os.name != "posix", reason="tests POSIX permissions")

PROGRAM = """
import numpy as np, tfparser
builder = tfparser.Builder()
model = tfparser.Model(builder.build([builder.times(builder.input("x", (5000,)), 3)]))
assert {step.backend for step in model.profile({"x": np.ones(5000)})} == {"native"}
print(model(np.ones(5000)).sum())
"""
EXPECTED_OUTPUT = "15000.0"


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("TFPARSER_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "code"


def test_only_owner_has_permissions(cache_directory):
    mask = os.umask(0)
    try:
        code_cache.write_entry("a", b"code")
    finally:
        os.umask(mask)
    assert code_cache.read_entry("a") == b"code"
    modes = [
        stat.S_IMODE(path.stat().st_mode)
        for path in (cache_directory.parent, cache_directory, *cache_directory.iterdir())
    ]
    assert modes == [0o700, 0o700, 0o600]


@pytest.mark.parametrize("mode", [0o770, 0o707, None])
def test_directory_writable_by_others_is_not_used(cache_directory, monkeypatch, mode):
    code_cache.write_entry("a", b"code")
    if mode:
        cache_directory.chmod(mode)
    else:
        monkeypatch.setattr(os, "getuid", lambda: cache_directory.stat().st_uid + 1)
    code_cache.write_entry("b", b"code")
    assert code_cache.read_entry("a") is None
    assert len(list(cache_directory.iterdir())) == 1


@pytest.mark.parametrize("level", [0, 1])
@pytest.mark.parametrize(("mode", "is_used"), [(0o777, False), (0o770, False), (0o1777, True), (0o755, True)])
def test_ancestor_permissions_are_checked(cache_directory, level, mode, is_used):
    code_cache.write_entry("a", b"code")
    cache_directory.parents[level].chmod(mode)
    assert code_cache.read_entry("a") == (b"code" if is_used else None)


def test_ancestors_of_a_symbolic_link_target_are_checked(cache_directory, tmp_path):
    (tmp_path / "shared" / "target").mkdir(0o700, parents=True)
    (tmp_path / "shared").chmod(0o777)
    cache_directory.parent.symlink_to(tmp_path / "shared" / "target")
    code_cache.write_entry("a", b"code")
    assert not cache_directory.exists()


def test_tilde_is_expanded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TFPARSER_CACHE", "~/cache")
    code_cache.write_entry("a", b"code")
    assert list(tmp_path.rglob("*.code")) == [tmp_path / "home/cache/code/a.code"]


@pytest.mark.parametrize("corrupt", [lambda x: b"", lambda x: x[:20], lambda x: x[:-1], lambda x: x[:-1] + b"?"])
def test_corrupt_entry_is_a_miss(cache_directory, corrupt):
    code_cache.write_entry("a", b"code")
    (entry,) = cache_directory.iterdir()
    entry.write_bytes(corrupt(entry.read_bytes()))
    assert code_cache.read_entry("a") is None


def test_renamed_entry_is_a_miss(cache_directory):
    code_cache.write_entry("a", b"code")
    (entry,) = cache_directory.iterdir()
    entry.rename(entry.with_stem("b"))
    assert code_cache.read_entry("b") is None


@pytest.mark.parametrize("entry_bytes", [5_000, 50_000])
def test_eviction_bounds_size_and_keeps_newest_entry(cache_directory, monkeypatch, entry_bytes):
    monkeypatch.setattr(code_cache, "MAX_CACHE_BYTES", 1 << 18)
    for index in range(3 * code_cache.MAX_CACHE_BYTES // entry_bytes):
        code_cache.write_entry(str(index), bytes(entry_bytes))
        assert sum(entry.stat().st_size for entry in os.scandir(cache_directory)) <= code_cache.MAX_CACHE_BYTES
    assert code_cache.read_entry(str(index)) == bytes(entry_bytes)


def test_concurrent_writes_are_atomic(cache_directory):
    versions = [bytes([index]) * 50_000 for index in range(4)]

    def write_and_read(code):
        return {code_cache.write_entry("a", code) or code_cache.read_entry("a") for _ in range(50)}

    with ThreadPoolExecutor(4) as executor:
        assert set().union(*executor.map(write_and_read, versions)) <= set(versions)
    assert len(list(cache_directory.iterdir())) == 1


def test_processes_populate_reuse_and_repair_cache(cache_directory):
    assert [wait_for_exit(process) for process in [start_python(PROGRAM) for _ in range(3)]] == [EXPECTED_OUTPUT] * 3
    entries = {path: path.read_bytes() for path in cache_directory.iterdir()}
    disable_compiler = "from tfparser.network.backends.native.codegen import jit; jit.compile_object_code = None"
    assert entries and run_python(disable_compiler + PROGRAM) == EXPECTED_OUTPUT
    for path, content in entries.items():
        path.write_bytes(content[: len(content) // 2])
    assert run_python(PROGRAM) == EXPECTED_OUTPUT
    assert {path: path.read_bytes() for path in cache_directory.iterdir()} == entries


def test_unwritable_home_directory_disables_cache(tmp_path):
    """Permissions do not restrict root, but a regular file at the cache directory's path does."""
    (tmp_path / ".cache").touch()
    tmp_path.chmod(0o500)
    assert run_python(PROGRAM, HOME=tmp_path, TFPARSER_CACHE=None, XDG_CACHE_HOME=None) == EXPECTED_OUTPUT
    assert [path.name for path in tmp_path.iterdir()] == [".cache"]


def test_full_disk_leaves_no_temporary_file(cache_directory):
    limit_file_size = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))"
    assert run_python(limit_file_size + PROGRAM, PYTHONDONTWRITEBYTECODE=1) == EXPECTED_OUTPUT
    assert list(cache_directory.iterdir()) == []
