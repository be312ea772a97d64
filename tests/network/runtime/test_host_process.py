"""What a Model must leave intact in its process: forks, BLAS's thread count and the CPU quota."""

import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import threadpoolctl

import tfparser
from tests.processes import run_python
from tfparser.network import backends
from tfparser.network.backends import cpu_count
from tfparser.network.graph import run_context

FORK_SETUP = """
import os, signal, sys, threading, time, warnings
import tfparser
warnings.simplefilter("ignore", DeprecationWarning)
signal.alarm(60)
def fork_and_check(check):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(0 if check() else 1)
    return os.waitpid(child, 0)[1]
"""

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="forks")


@on_linux
@pytest.mark.parametrize("backend", ["native", "numpy"])
def test_fork_while_another_thread_is_in_blas(backend):
    program = """
import numpy as np
from tfparser.network.layers.math.matmul import MatMul
builder = tfparser.Builder()
slot = builder.input("x", (300, 300), np.float64)  # No kernel takes float64.
model, x = tfparser.Model(builder.build([builder.add(MatMul(), slot, slot)]), sys.argv[1]), np.ones((300, 300))
started, stopped = threading.Event(), threading.Event()
def serve():
    while not stopped.is_set():
        model(x), started.set()
threading.Thread(target=serve).start()
started.wait()
print({fork_and_check(lambda: (model(x) == 300).all()) for _ in range(8)})
stopped.set()
"""
    assert run_python(FORK_SETUP + program, backend, OPENBLAS_NUM_THREADS=2) == "{0}"


@on_linux
@pytest.mark.parametrize("module", ["numpy", "tfparser.importer.parser", "llvmlite.binding.ffi"])
def test_fork_while_the_first_load_imports_a_module(module):
    program = """
importing = threading.Event()
class SlowFinder:
    def find_spec(self, name, *_):
        if name == sys.argv[1]:
            importing.set()
            time.sleep(0.1)
sys.meta_path.insert(0, SlowFinder())
def load_and_run():
    return tfparser.load("models/denoiser.pb")([[[[0.5] * 3] * 4] * 4]).shape == (1, 4, 4, 3)
threading.Thread(target=load_and_run).start()
importing.wait()
print(fork_and_check(load_and_run))
"""
    assert run_python(FORK_SETUP + program, module) == "0"


@on_linux
def test_concurrent_forks_do_not_wait_for_an_endless_run_or_inherit_its_blas_limit():
    program = """
import threadpoolctl
from concurrent.futures import ThreadPoolExecutor
from tfparser.network.graph import run_context
from tfparser.network.layers.control_flow.structured import While
condition, body, builder = (tfparser.Builder() for _ in range(3))
is_nonzero = condition.build([condition.apply("not_equal", condition.input("n", ()), 0)])
loop = While(is_nonzero, body.build([body.plus(body.input("n", ()), 1)]), 1)
model = tfparser.Model(builder.build(builder.add_all(loop, builder.input("n", ()))), threads=1)
started = threading.Event()
expected = threadpoolctl.threadpool_info()
def run_forever():
    run_context.observer.set(lambda step: started.set())
    model(1)
threading.Thread(target=run_forever, daemon=True).start()
started.wait()
def check_child():
    return threadpoolctl.threadpool_info() == expected and model(-3) == 0
with ThreadPoolExecutor(3) as executor:
    print(set(executor.map(fork_and_check, [check_child] * 6)))
"""
    assert run_python(FORK_SETUP + program) == "{0}"


def get_blas_thread_counts():
    return [info["num_threads"] for info in threadpoolctl.threadpool_info() if "numpy" in info["filepath"]]


@pytest.mark.skipif(not get_blas_thread_counts(), reason="numpy has no BLAS of its own")
def test_overlapping_calls_keep_the_blas_limit_until_the_last_returns(monkeypatch):
    monkeypatch.setattr(backends, "count_usable_cpus", lambda: 4)
    builder = tfparser.Builder()
    model = tfparser.Model(builder.build([builder.plus(builder.input("x", ()), 1)]), "numpy", threads=1)
    original_counts = get_blas_thread_counts()

    def run_with_barrier(barrier):
        run_context.observer.set(lambda step: (barrier.wait(), barrier.wait()))
        model(np.float32(1))

    barriers, calls = [threading.Barrier(2, timeout=30) for _ in range(2)], []
    with ThreadPoolExecutor(2) as executor:
        for barrier in barriers:
            calls.append(executor.submit(run_with_barrier, barrier))
            barrier.wait()
        counts = []
        for barrier, call in zip(barriers, calls):
            counts.append(get_blas_thread_counts())
            barrier.wait()
            call.result()
        assert [*counts, get_blas_thread_counts()] == [[1], [1], original_counts]


def create_v1_quota(directory, quota):
    return {f"{directory}/cpu.cfs_quota_us": quota, f"{directory}/cpu.cfs_period_us": 100_000}


V1_MOUNT = "- cgroup cgroup rw,cpu,cpuacct"
V2_MOUNT = "- cgroup2 cgroup2 rw"


@pytest.mark.parametrize(
    ("membership", "root", "mount", "files", "expected"),
    [
        ("4:cpu,cpuacct:/a/b", "/", V1_MOUNT, create_v1_quota(".", -1) | create_v1_quota("a/b", 250_000), 3),
        ("4:cpu,cpuacct:/a/b", "/", V1_MOUNT, create_v1_quota("a", 200_000) | create_v1_quota("a/b", -1), 2),
        ("4:cpu,cpuacct:/pod/a", "/pod", V1_MOUNT, create_v1_quota(".", 800_000) | create_v1_quota("a", 400_000), 4),
        ("4:cpu,cpuacct:/", "/pod", V1_MOUNT, create_v1_quota(".", 50_000), 1),
        ("5:cpuset:/a\n4:cpu,cpuacct:/b", "/", V1_MOUNT, create_v1_quota("a", 100_000), 16),
        ("0::/a b/c", "/", V2_MOUNT, {"a b/cpu.max": "500000 100000", "a b/c/cpu.max": "max 100000"}, 5),
        ("0::/pod/a", "/pod", f"shared:9 {V2_MOUNT}", {"a/cpu.max": "600000 100000"}, 6),
    ],
)
def test_cpu_count_honors_nested_cgroup_quotas(tmp_path, monkeypatch, membership, root, mount, files, expected):
    files = {f"mount point/{name}": text for name, text in files.items()}
    files |= {"cgroup": membership, "mountinfo": f"37 36 0:33 {root} {tmp_path}/mount\\040point rw {mount}"}
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cpu_count, "_PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: range(16), raising=False)
    assert cpu_count.count_usable_cpus() == expected
