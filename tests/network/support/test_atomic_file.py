"""A failed write leaves the existing file intact."""

import errno
import os
import subprocess
import sys

import pytest

from tfparser import Error
from tfparser.network.support.atomic_file import atomic_write


@pytest.fixture
def existing_path(tmp_path):
    path = tmp_path / "out é.bin"
    path.write_bytes(b"old")
    return path


@pytest.mark.parametrize(
    ("exception", "expected_type"),
    [(OSError(errno.ENOSPC, "No space left"), Error), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_exception_preserves_the_existing_file(existing_path, exception, expected_type):
    with pytest.raises(expected_type), atomic_write(existing_path) as file:
        file.write(b"half")
        raise exception
    assert [path.read_bytes() for path in existing_path.parent.iterdir()] == [b"old"]


def test_abrupt_exit_preserves_the_existing_file(existing_path):
    script = """if True:
        import os, sys
        from tfparser.network.support.atomic_file import atomic_write
        with atomic_write(sys.argv[1]) as file:
            file.write(bytes(100_000))
            os._exit(9)"""
    assert subprocess.run([sys.executable, "-c", script, existing_path]).returncode == 9
    assert existing_path.read_bytes() == b"old"


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_symlinks_and_permissions_are_preserved(existing_path):
    existing_path.chmod(0o600)
    link = existing_path.with_name("link")
    link.symlink_to(existing_path)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), existing_path.read_bytes(), existing_path.stat().st_mode & 0o777) == (
        True,
        b"new",
        0o600,
    )


@pytest.mark.parametrize(
    ("name", "message"), [("missing/out", "the directory .*missing does not exist"), (".", "cannot write")]
)
def test_unwritable_path_raises_error(tmp_path, name, message):
    with pytest.raises(Error, match=message), atomic_write(tmp_path / name):
        pass
