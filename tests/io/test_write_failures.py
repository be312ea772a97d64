"""A full disk, a failing standard stream or a signal never loses a result or leaves a temporary file."""

import os
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from tests.cli.helpers import run_cli, run_python_process, save_identity_model
from tfparser.io.outputs.result_writer import RESULT_SUFFIXES

resource = pytest.importorskip("resource")

RUN_MAIN = "\nimport sys\nfrom tfparser.cli import main\nmain(sys.argv[1:])"


@contextmanager
def limit_file_size(byte_count):
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (byte_count, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def run_main(setup_code, *arguments):
    return run_python_process("-c", setup_code + RUN_MAIN, *arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        *(("run", "x.npy", "-o", f"out{suffix}") for suffix in RESULT_SUFFIXES),
        ("convert", "-o", "out.tfnet"),
        ("inspect", "--html", "out.html"),
        ("bench", "--seconds", "0", "--html", "out.html"),
    ],
    ids=" ".join,
)
def test_full_disk_keeps_the_previous_file(rng, arguments):
    np.save("x.npy", rng.random((1, 16, 16, 3), np.float32))
    command, output = (arguments[0], save_identity_model((1, 16, 16, 3)), *arguments[1:]), Path(arguments[-1])
    run_cli(*command)
    expected, names = output.read_bytes(), sorted(os.listdir())
    for byte_count in (0, len(expected) // 2, len(expected) - 20):
        with limit_file_size(byte_count):
            result = run_cli(*command, status=1)
        assert f"cannot write {output}: File too large" in result.stderr
        assert "wrote" not in result.output
        assert (output.read_bytes(), sorted(os.listdir())) == (expected, names)


def test_full_disk_fails_the_files_of_a_job():
    os.mkdir("in")
    np.save("in/large.npy", np.ones(200, np.float32))
    np.save("in/small.npy", np.ones(2, np.float32))
    model = save_identity_model((None,))
    with limit_file_size(500):
        assert "1 of 2 files done" in run_cli("run", model, "in", "-o", "out", status=1).stderr
    assert [path.name for path in Path("out").glob("*.*py")] == ["small.npy"]


STREAM_FAULTS = {
    "full": "import os; os.dup2(os.open('/dev/full', os.O_WRONLY), 1)",
    "broken pipe": "import os; reader, writer = os.pipe(); os.dup2(writer, 1); os.close(reader)",
    "closed": "import os, sys; os.close(1); sys.stdout = None",
}


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no /dev/full")
@pytest.mark.parametrize(
    ("fault", "arguments"),
    [
        *((fault, ("run", "1", "-o", "out.npy")) for fault in STREAM_FAULTS),
        ("full", ("convert", "-o", "out.tfnet")),
        ("full", ("inspect", "--html", "out.html")),
        ("full", ("bench", "--seconds", "0", "--trace", "out.json")),
    ],
)
def test_stdout_failure_keeps_the_output_file(fault, arguments):
    result = run_main(
        STREAM_FAULTS[fault], arguments[0], save_identity_model((1,)), "--backend", "numpy", *arguments[1:]
    )
    assert result.returncode == 1
    assert "Traceback" not in result.stderr and "Exception" not in result.stderr
    assert ("error: cannot write to standard output" in result.stderr) == (fault != "broken pipe")
    assert os.path.getsize(arguments[-1])


def test_stderr_failure_keeps_the_output_file():
    np.save("x.npy", np.float32([5]))
    setup_code = "import os; reader, writer = os.pipe(); os.dup2(writer, 2); os.close(reader)"
    result = run_main(setup_code, "run", save_identity_model((1,)), "x.npy", "-o", "out.npy", "--backend", "numpy")
    assert (result.returncode, np.load("out.npy")) == (0, 5)


SIGNAL_DURING_WRITE = """
import os, signal, threading, time
from tfparser.io.outputs import result_writer
write_array = result_writer.write_array
def write_and_signal(file, array):
    write_array(file, array)
    if array == 5:
        signal.pthread_kill(threading.main_thread().ident, {signal_number})
        time.sleep({seconds})
result_writer.write_array = write_and_signal
"""


@pytest.mark.parametrize(
    ("signal_number", "source"), [(signal.SIGTERM, "5"), (signal.SIGHUP, "5"), (signal.SIGTERM, "in")]
)
def test_termination_leaves_no_temporary_file(signal_number, source):
    os.mkdir("in")
    for index in range(40):
        np.save(f"in/{index}.npy", np.float32([index]))
    setup_code = SIGNAL_DURING_WRITE.format(signal_number=int(signal_number), seconds=100)
    result = run_main(
        setup_code, "run", save_identity_model((1,)), source, "-o", "out", "--backend", "numpy", "--threads", 2
    )
    assert result.returncode == -signal_number
    assert not list(Path("out").glob("*.tmp"))


def test_ignored_sighup_stays_ignored():
    setup_code = SIGNAL_DURING_WRITE.format(signal_number=int(signal.SIGHUP), seconds=0)
    setup_code += "signal.signal(signal.SIGHUP, signal.SIG_IGN)"
    result = run_main(setup_code, "run", save_identity_model((1,)), "5", "-o", "out.npy", "--backend", "numpy")
    assert result.returncode == 0
