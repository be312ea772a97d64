import os
import zlib

import numpy as np
import pytest

os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

pytest_plugins = ["tests.op_coverage"]

COMMAND_LINE_TEST_PACKAGES = {"batch", "cli", "io", "viewer"}


@pytest.fixture(autouse=True)
def temporary_working_directory(request):
    """Run each command-line test in an empty directory, because these tests use relative paths."""
    if request.path.parent.name in COMMAND_LINE_TEST_PACKAGES:
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))


@pytest.fixture
def rng(request):
    """A random generator that is seeded by the test's name and parameters."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
