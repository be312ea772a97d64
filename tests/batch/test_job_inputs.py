"""Input file discovery in a job, and the job's summary."""

import os
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest

from tests.cli.helpers import get_error_message, run_cli, save_identity_model, save_image
from tfparser.io.inputs.feed_reader import FeedReader
from tfparser.io.outputs.result_writer import ResultWriter
from tfparser.network.runtime.model import Model


def save_arrays(*paths):
    for path in paths:
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.ones((1, 1), np.float32))


def list_results(directory):
    return sorted(path.relative_to(directory).as_posix() for path in Path(directory).rglob("*.npy"))


@pytest.mark.parametrize("source", ["in", "in/**", "in/**/*.npy", "i*/**/**/*.npy"])
def test_symlinked_directories_are_followed_without_cycles(source):
    save_arrays("in/a.npy", "in/sub/b.npy", "external/c.npy", "in/.hidden/d.npy")
    os.symlink("../external", "in/linked")
    os.symlink("..", "in/sub/parent")
    os.symlink("../in", "external/back")
    for _ in range(2):
        assert "3 of 3 files done" in run_cli("run", save_identity_model((1, 1)), source, "-o", "in/out").stderr
    assert list_results("in/out") == ["a.npy", "linked/c.npy", "sub/b.npy"]


def test_pattern_does_not_match_the_output_directory():
    save_arrays("in/a/x.npy", "in/b/x.npy")
    for _ in range(2):
        assert "2 of 2 files done" in run_cli("run", save_identity_model((1, 1)), "in/*", "-o", "in/out").stderr


def count_calls(*arguments):
    call_count = 0

    def count_call(*_):
        nonlocal call_count
        call_count += 1

    sys.setprofile(count_call)
    try:
        run_cli(*arguments)
    finally:
        sys.setprofile(None)
    return call_count


@pytest.mark.parametrize("is_expanded_by_shell", [False, True])
def test_cost_is_linear_in_directory_count(is_expanded_by_shell):
    model, call_counts = save_identity_model((1, 1)), []
    for root, directory_count in (("warmup", 2), ("small", 30), ("large", 300)):
        directories = [f"{root}/{index}" for index in range(directory_count)]
        save_arrays(*(f"{directory}/x.npy" for directory in directories))
        sources = directories if is_expanded_by_shell else [f"{root}/*"]
        call_counts.append(count_calls("run", model, *sources, "--threads", 1))
    assert call_counts[2] < 10.5 * call_counts[1]


def test_label_file_is_parsed_once():
    Path("labels.txt").write_text("\n".join(f"name{index}" for index in range(2000)))
    os.mkdir("in")
    for index in range(11):
        np.save(f"in/{index}.npy", np.ones((1, 2000), np.float32))
    arguments = ("run", save_identity_model((1, 2000)), "--labels", "labels.txt", "--threads", 1)
    _, one_file_count, all_files_count = (count_calls(*arguments, source) for source in ("in", "in/0*", "in"))
    assert (all_files_count - one_file_count) / 10 < 4000


@pytest.mark.parametrize("exception", [MemoryError(), ValueError("unsupported conversion")])
@pytest.mark.parametrize(
    ("owner", "method"), [(FeedReader, "read_file"), (Model, "run"), (ResultWriter, "write_results")]
)
def test_any_exception_fails_only_its_file(monkeypatch, owner, method, exception):
    save_arrays("in/a.npy", "in/z.npy")
    np.save("in/faulty.npy", np.float32([[7]]))
    original = getattr(owner, method)

    def fail_for_one_file(self, *arguments):
        if "faulty" in str(arguments) or "7." in str(arguments):
            raise exception
        return original(self, *arguments)

    monkeypatch.setattr(owner, method, fail_for_one_file)
    assert "error: in/faulty.npy: " in get_error_message("run", save_identity_model((None, 1)), "in", "-o", "out")
    assert list_results("out") == ["a.npy", "z.npy"]


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes")
def test_named_pipe_does_not_block_the_job():
    save_arrays("in/a.npy")
    os.mkfifo("in/pipe.npy")
    assert "pipe.npy: it is not a regular file" in run_cli("run", save_identity_model((1, 1)), "in", status=1).stderr


def test_summary_counts_the_hints_of_all_files(rng):
    for index in range(12):
        save_image(f"in/{index:02}.png", rng, (4 + index, 4), channels=4 if index in (5, 9) else 3)
    options = ("--format", "png", "--output-range", "0,0.1", "--threads", 2)
    result = run_cli("run", save_identity_model((1, None, None, 3)), "in", "-o", "out", *options)
    summary = result.stderr.partition("files done")[2]
    assert "10 files: [4 to 15]x4 RGB PNG" in summary
    assert any("2 files" in line and "alpha" in line and "in/05.png" in line for line in summary.splitlines())
    assert any("12 files" in line and "clipped" in line for line in summary.splitlines())


def test_single_clipped_value_is_reported():
    np.save("x.npy", np.float32([2, *[0] * 299]).reshape(1, 10, 10, 3))
    result = run_cli("run", save_identity_model((1, 10, 10, 3)), "x.npy", "-o", "y.png")
    assert "0.333% of the values were clipped" in result.stderr


def test_summary_counts_python_warnings(monkeypatch):
    save_arrays(*(f"in/{index}.npy" for index in range(10)))
    read = FeedReader.read_file

    def warn_and_read(self, name, path, hints):
        if path != "in/0.npy":
            warnings.warn("corrupt metadata", stacklevel=1)
        return read(self, name, path, hints)

    monkeypatch.setattr(FeedReader, "read_file", warn_and_read)
    result = run_cli("run", save_identity_model((1, 1)), "in", "--threads", 2)
    assert "9 files: warning: corrupt metadata" in result.stderr
