"""The measurements that run inside a runtime's worker process, which holds one model at a time."""

import gc
import statistics
import time
from time import perf_counter

import numpy as np

from scripts.harness.memory import read_resident_memory
from scripts.harness.runtimes import BindFeeds, InferenceCall, ModelConfig, get_output_list, load_model

_bind_feeds: BindFeeds | None = None
_run_inference: InferenceCall | None = None


def set_model(config: ModelConfig) -> None:
    """Replace this process's model with the one that `config` describes."""
    global _bind_feeds, _run_inference
    _bind_feeds = _run_inference = None
    gc.collect()  # Destroys the previous model's thread pool.
    _bind_feeds = load_model(config)
    _run_inference = _bind_feeds(config.case.load_feeds())


def warm_up_model(config: ModelConfig) -> float:
    """Load the model of `config` and check its outputs. Return the duration of a second call, in seconds."""
    set_model(config)
    config.case.check_outputs(get_output_list(_run_inference()), config.case.load_expected_outputs())
    return measure_latency(0)


def time_calls(duration_seconds: float) -> list[float]:
    """Run the model for `duration_seconds`, and at least once. Return the duration of each call."""
    run_inference, latencies = _run_inference, []
    deadline = perf_counter() + duration_seconds
    while True:
        start_time = perf_counter()
        run_inference()
        end_time = perf_counter()
        latencies.append(end_time - start_time)
        if end_time >= deadline:
            return latencies


def measure_latency(duration_seconds: float) -> float:
    """Return the median latency over `duration_seconds`, without the first call, which has cold threads and caches."""
    latencies = time_calls(duration_seconds)
    return statistics.median(latencies[1:] or latencies)


def measure_throughput(duration_seconds: float) -> float:
    """Return the calls per second over `duration_seconds`."""
    return 1 / statistics.fmean(time_calls(duration_seconds))


def measure_idle_cpu_usage(duration_seconds: float) -> float:
    """Return the mean number of cores in use during the `duration_seconds` after a call."""
    _run_inference()
    start_time = time.process_time()
    time.sleep(duration_seconds)
    return (time.process_time() - start_time) / duration_seconds


def run_random_image(input_name: str, shape: tuple[int, ...]) -> tuple[float, int, list[np.ndarray]]:
    """Run a seeded image of `shape`. Return the latency, the resident bytes afterward, and a sample of each output."""
    run_inference = _bind_feeds({input_name: np.random.default_rng(shape).random(shape, np.float32)})
    start_time = perf_counter()
    outputs = run_inference()
    latency = perf_counter() - start_time
    return latency, read_resident_memory(), [y.flat[::101] for y in get_output_list(outputs)]
