"""`bench`: measures a model's start-up time, latency and peak memory, and profiles its steps."""

import json
import os
import re
import statistics
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from ..network.graph.dtypes import Array
from ..network.graph.run_context import StepTime
from ..network.graph.tensor_info import TensorInfo
from ..network.runtime.model import Model
from ..network.support.atomic_file import atomic_write
from .loading import load
from .sample_inputs import Feeds, complete_feeds

_MIN_RUN_COUNT = 3
_MAX_RUN_COUNT = 1_000_000
_MAX_PROFILED_RUN_COUNT = 25


@dataclass(frozen=True)
class Step:
    """The total time of a kernel in one run. `calls` exceeds 1 for a step inside a loop."""

    nodes: tuple[str, ...]
    kernel: str
    backend: str
    calls: int
    seconds: float
    gflops: float
    """GFLOP/s, based on the operation count of the direct algorithm."""


@dataclass(frozen=True)
class Benchmark:
    backend: str
    threads: int
    inputs: dict[str, TensorInfo]
    seeded: list[str]
    """The inputs that received seeded random values."""
    load_seconds: float
    first_run_seconds: float
    runs: int
    latency: dict[str, float]
    """Seconds per run, by statistic: min, p50, p90, p99 and max."""
    peak_memory: int | None
    """The peak resident set size of this process in bytes, or None if the platform does not report it."""
    steps: list[Step]
    """Slowest first. Empty without `profile`."""
    model: Model = field(repr=False)
    timeline: list[StepTime] = field(repr=False)
    """The profiled run with the median duration."""

    def write_trace(self, path: str | os.PathLike[str]) -> None:
        """Write `timeline` to `path` as a trace for chrome://tracing or Perfetto."""
        start_time = min((step.start for step in self.timeline), default=0.0)
        events = [
            {
                "name": ", ".join(step.nodes) or step.kernel,
                "cat": step.backend,
                "ph": "X",
                "pid": 0,
                "tid": 0,
                "ts": 1e6 * (step.start - start_time),
                "dur": 1e6 * step.seconds,
                "args": {"kernel": step.kernel, "backend": step.backend, "operations": step.operations},
            }
            for step in self.timeline
        ]
        with atomic_write(path) as file:
            file.write(json.dumps({"traceEvents": events, "displayTimeUnit": "ms"}).encode())


def bench(
    source: Any, feeds: Feeds = None, *, seconds: float = 2.0, profile: bool = False, **options: Any
) -> Benchmark:
    """Load `source` with the `options` of `load`, and run it for about `seconds`.

    Required inputs that are not in `feeds` receive seeded random values.
    """
    start_time = time.perf_counter()
    model = source if isinstance(source, Model) else load(source, **options)
    load_seconds = time.perf_counter() - start_time
    with model.limits.activate():
        arrays, seeded = complete_feeds(model.network, feeds, model.network.seed)
    first_run_seconds = _time_run(model, arrays)
    latencies: list[float] = []
    deadline = time.perf_counter() + seconds
    while len(latencies) < _MIN_RUN_COUNT or (time.perf_counter() < deadline and len(latencies) < _MAX_RUN_COUNT):
        latencies.append(_time_run(model, arrays))
    peak_memory = _get_peak_memory()
    timelines = [model.profile(arrays) for _ in range(min(len(latencies), _MAX_PROFILED_RUN_COUNT) if profile else 0)]
    timelines.sort(key=lambda timeline: sum(step.seconds for step in timeline))
    percentiles = np.percentile(latencies, [0, 50, 90, 99, 100]).tolist()
    return Benchmark(
        model.backend,
        model.threads,
        {name: TensorInfo(x.shape, x.dtype) for name, x in arrays.items()},
        seeded,
        load_seconds,
        first_run_seconds,
        len(latencies),
        dict(zip(("min", "p50", "p90", "p99", "max"), percentiles)),
        peak_memory,
        _aggregate_steps(timelines),
        model,
        timelines[len(timelines) // 2] if timelines else [],
    )


def _time_run(model: Model, feeds: Mapping[str, Array]) -> float:
    start_time = time.perf_counter()
    model.run(feeds)
    return time.perf_counter() - start_time


def _aggregate_steps(timelines: list[list[StepTime]]) -> list[Step]:
    """Return each step with its median time over `timelines`, which one preempted run does not distort."""
    calls: dict[tuple[tuple[str, ...], str, str], dict[int, list[StepTime]]] = {}
    for run_index, timeline in enumerate(timelines):
        for step in timeline:
            calls.setdefault((tuple(step.nodes), step.kernel, step.backend), {}).setdefault(run_index, []).append(step)
    steps = []
    for (nodes, kernel, backend), runs in calls.items():
        seconds = statistics.median(sum(step.seconds for step in run) for run in runs.values())
        first_run = next(iter(runs.values()))
        gflops = sum(step.operations for step in first_run) / seconds / 1e9 if seconds else 0.0
        steps.append(Step(nodes, kernel, backend, len(first_run), seconds, gflops))
    return sorted(steps, key=lambda step: -step.seconds)


def _get_peak_memory() -> int | None:
    if sys.platform == "win32":
        return None
    with suppress(OSError):  # On Linux, ru_maxrss inherits the peak of the parent process.
        if match := re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text(errors="replace")):
            return int(match[1]) * 1024
    import resource  # Not available on Windows.

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
