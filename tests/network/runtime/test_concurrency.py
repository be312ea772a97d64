"""A Model in a long-lived process: threads, forks, workers, Ctrl-C, and interpreter shutdown."""

import os
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tfparser
from tests.processes import ROOT, run_python
from tests.reference import BACKENDS, assert_close, run_tensorflow, sample_array, tf
from tfparser.network.layers.control_flow.structured import While
from tfparser.network.layers.math.matmul import MatMul

DENOISER = ROOT / "models" / "denoiser.pb"
SETUP = """
import os, sys, threading, time
import numpy as np, tfparser
path, x = "models/denoiser.pb", np.random.default_rng(0).random((1, 64, 64, 3), np.float32)
def count_threads():
    return len(os.listdir("/proc/self/task"))
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks, or reads /proc")
each_backend = pytest.mark.parametrize("backend", BACKENDS)


def build_counter_network():
    builder = tfparser.Builder()
    total = builder.plus(builder.input("total", (), default=0), builder.input("x", ()))
    return builder.build({"y": total, "total": total}, state=("total",))


@each_backend
def test_concurrent_calls_with_mixed_shapes_match_serial_calls_bitwise(rng, backend):
    images = [sample_array(rng, (1, height, width, 3)) for height, width in [(4, 4), (8, 12), (32, 48), (64, 40)] * 2]
    serial, shared = (tfparser.load(DENOISER, backend=backend, threads=2) for _ in range(2))
    expected = [serial(x).tobytes() for x in images]
    order = rng.integers(len(images), size=120)
    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(shared, [images[index] for index in order]))
    assert [y.tobytes() == expected[index] for y, index in zip(results, order)] == [True] * len(order)


def test_concurrent_calls_of_a_tiny_model_match_serial_calls_bitwise(rng):
    builder = tfparser.Builder()
    model = tfparser.Model(
        builder.build([builder.add(MatMul(), builder.input("x", (1, 64)), sample_array(rng, (64, 64)))])
    )
    rows = sample_array(rng, (8, 1, 64))
    expected = [{model(x).tobytes()} for x in rows]
    with ThreadPoolExecutor(8) as executor:
        assert list(executor.map(lambda x: {model(x).tobytes() for _ in range(2000)}, rows)) == expected


@each_backend
def test_stateful_model_serializes_its_calls(backend):
    with ThreadPoolExecutor(8) as executor:
        totals = executor.map(tfparser.Model(build_counter_network(), backend), [1] * 200)
    assert sorted(totals) == list(range(1, 201))


@on_linux
def test_fork_after_a_run_and_during_a_run():
    program = """
import signal, warnings
warnings.simplefilter("ignore", DeprecationWarning)
model = tfparser.load(path, threads=2)
expected = model(x)
def serve():
    while True:
        model(x)
for iteration in range(6):
    if iteration == 1:
        threading.Thread(target=serve, daemon=True).start()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        is_correct = (model(x) == expected).all() and model(x[:, :32]).shape == (1, 32, 64, 3)
        os._exit(0 if is_correct and count_threads() > 1 else 1)
    print(os.waitpid(child, 0)[1], (model(x) == expected).all())
"""
    assert run_python(SETUP + program).splitlines() == ["0 True"] * 6


def test_spawned_workers_do_not_need_the_file(tmp_path):
    program = """
import multiprocessing, operator, shutil
model = tfparser.load(shutil.copy(path, sys.argv[1]))
expected = model(x)
os.remove(sys.argv[1])
with multiprocessing.get_context("spawn").Pool(2) as workers:
    print([bool((y == expected).all()) for y in workers.starmap(operator.call, [(model, x)] * 2)])
"""
    assert run_python(SETUP + program, tmp_path / "model.pb") == "[True, True]"


def test_pickling_preserves_options_and_state():
    model = tfparser.Model(build_counter_network(), "numpy", threads=1, limits=tfparser.Limits(nodes=99))
    model(5)
    copy = pickle.loads(pickle.dumps(model))
    assert (copy.backend, copy.threads, copy.limits.nodes, copy(1), model(2)) == ("numpy", 1, 99, 6, 7)


def test_process_exits_cleanly_while_threads_run_models():
    program = """
model, started = tfparser.load(path, threads=3), threading.Barrier(3)
def serve():
    model(x), started.wait()
    while True:
        model(x)
for _ in range(2):
    threading.Thread(target=serve, daemon=True).start()
started.wait()
print("exiting")
"""
    assert run_python(SETUP + program) == "exiting"


@on_linux
def test_models_share_one_pool_that_sleeps_when_idle():
    program = """
def read_thread_states():
    thread_ids = [task for task in os.listdir("/proc/self/task") if int(task) != os.getpid()]
    return [open(f"/proc/self/task/{task}/stat").read().rpartition(")")[2].split()[0] for task in thread_ids]
initial_count = count_threads()
models = [tfparser.load(path, threads=threads) for threads in (3, 2, 3, 1)]
for model in models:
    model(x)
while set(read_thread_states()) != {"S"}:
    time.sleep(0.05)
start = time.process_time() - time.thread_time()
time.sleep(0.3)
print(count_threads() - initial_count, time.process_time() - time.thread_time() - start < 0.001)
"""
    assert run_python(SETUP + program, OPENBLAS_NUM_THREADS=1) == "2 True"


def test_model_runs_concurrently_with_tensorflow(rng):
    model, x = tfparser.load(DENOISER), sample_array(rng, (1, 32, 32, 3))
    graph = tf.compat.v1.GraphDef.FromString(DENOISER.read_bytes())
    (name,), (output,) = model.inputs, model.outputs
    feeds, outputs = {name.removesuffix(":0") + ":0": x}, [output.removesuffix(":0") + ":0"]
    with ThreadPoolExecutor(1) as executor:
        expected_future = executor.submit(run_tensorflow, graph, feeds, outputs)
        results = [model(x) for _ in range(20)]
    for y in (*results, model(x)):
        assert_close(y, expected_future.result()[0], cancels=True)  # The output is clip(input - estimated noise).


@on_linux
def test_falls_back_to_numpy_with_one_warning_if_executable_memory_is_forbidden():
    """The subprocess forbids it with prctl, as systemd's MemoryDenyWriteExecute does."""
    program = """
import ctypes, warnings
SET_MEMORY_DENY_WRITE_EXECUTE = 65
if ctypes.CDLL(None).prctl(SET_MEMORY_DENY_WRITE_EXECUTE, *map(ctypes.c_ulong, (1, 0, 0, 0))):
    import llvmlite.binding  # Linux before 6.3 lacks this prctl.
    def deny_jit():
        raise PermissionError
    llvmlite.binding.check_jit_execution = deny_jit
with warnings.catch_warnings(record=True) as caught:
    warnings.simplefilter("always")
    models = [tfparser.load(path) for _ in range(2)]
    print([(model.backend, model(x).shape == x.shape) for model in models])
print(["executable memory" in str(warning.message) for warning in caught])
"""
    assert run_python(SETUP + program).splitlines() == [str([("numpy", True)] * 2), "[True]"]


def test_numpy_backend_imports_neither_llvm_nor_tensorflow():
    program = """
print(tfparser.load(path, backend="numpy")(x).shape, {"llvmlite", "tensorflow"} & sys.modules.keys())
"""
    assert run_python(SETUP + program) == "(1, 64, 64, 3) set()"


def build_counting_loop():
    """Return a loop that increments n until it is zero, which never terminates for a positive n."""
    condition, body, builder = (tfparser.Builder() for _ in range(3))
    is_nonzero = condition.build([condition.apply("not_equal", condition.input("n", ()), 0)])
    loop = While(is_nonzero, body.build([body.plus(body.input("n", ()), 1)]), 1)
    return builder.build(builder.add_all(loop, builder.input("n", ())))


def build_matmul_chain():
    """Return a network that takes minutes on 4,000 rows."""
    builder = tfparser.Builder()
    x, weights = builder.input("x", (None, 1024)), builder.constant(np.eye(1024, dtype="f"))
    for _ in range(1000):
        x = builder.apply("abs", builder.add(MatMul(), x, weights))
    return builder.build([x])


@on_linux
@each_backend
@pytest.mark.parametrize(
    ("build_network", "slow_input", "fast_input", "expected"),
    [(build_counting_loop, 1, -3, 0), (build_matmul_chain, np.ones((4000, 1024), "f"), np.ones((1, 1024), "f"), 1)],
    ids=["While", "long run"],
)
def test_sigint_interrupts_a_run_and_leaves_the_model_usable(build_network, slow_input, fast_input, expected, backend):
    """The latency is measured in CPU time, which does not depend on the machine's load."""
    model, main_thread_id, signal_times = (
        tfparser.Model(build_network(), backend, threads=2),
        threading.main_thread().ident,
        [],
    )

    def is_running():
        frame = sys._current_frames()[main_thread_id]
        while frame and frame.f_code.co_name not in ("run_phases", "evaluate"):
            frame = frame.f_back
        return frame is not None

    def send_interrupt():
        while not is_running():
            time.sleep(0.01)
        time.sleep(0.1)
        signal_times.append(time.clock_gettime(time.pthread_getcpuclockid(main_thread_id)))
        os.kill(os.getpid(), signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Thread(target=send_interrupt, daemon=True).start()
            model(slow_input)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert time.thread_time() - signal_times[0] < 1
    assert (model(fast_input) == expected).all()
