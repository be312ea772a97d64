"""Measure the time from process start to the first result, and the peak memory, against OpenVINO."""

import argparse
import pickle
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from scripts.harness.arguments import add_runtime_arguments, create_case_parser, get_selected_runtimes
from scripts.harness.cases import find_cases
from scripts.harness.processes import run_python
from scripts.harness.runtimes import DISPLAY_NAMES, PEERS, ModelConfig
from scripts.harness.tables import TableRow, compute_ratio, format_duration, format_megabytes, print_table

RUNTIMES = ("native", "openvino")
CACHE_STATES = ("empty cache", "warm cache")


class Startup(NamedTuple):
    """Both fields are None if the process failed."""

    seconds: float | None = None
    peak_bytes: float | None = None


type Results = dict[tuple[str, str | None], Startup]
"""Keyed by the runtime and the state of its code cache, which is None for a peer."""


def measure_process(config: ModelConfig, cache_directory: str) -> Startup:
    start_time = time.monotonic()
    output = run_python(
        "-m", "scripts.harness.first_result", stdin=pickle.dumps(config), TFPARSER_CACHE=cache_directory
    )
    if output is None:
        return Startup()
    end_time, peak_bytes = output.split()
    return Startup(float(end_time) - start_time, int(peak_bytes))


def get_cache_states(runtime: str) -> Sequence[str | None]:
    return [None] if runtime in PEERS else CACHE_STATES


def measure_startup(configs: Sequence[ModelConfig], round_count: int) -> Results:
    """Return the medians of `round_count` rounds, each of which starts every one of `configs` in each cache state."""
    samples = defaultdict(list)
    for config in list(configs) * round_count:
        with tempfile.TemporaryDirectory() as cache_directory:
            for cache_state in get_cache_states(config.runtime):
                samples[config.runtime, cache_state].append(measure_process(config, cache_directory))
    return {
        key: Startup() if Startup() in runs else Startup(*map(statistics.median, zip(*runs)))
        for key, runs in samples.items()
    }


def print_results(results: dict[str, Results], runtimes: Sequence[str]) -> None:
    """Print time and memory tables with a row for each of `results`, comparing tfparser with the other `runtimes`."""
    columns = [(runtime, state) for runtime in runtimes for state in get_cache_states(runtime)]
    titles = [DISPLAY_NAMES[runtime] + (f", {state}" if state else "") for runtime, state in columns]
    comparisons = {
        f"vs {DISPLAY_NAMES[runtime]}, {state}": (("native", state), (runtime, None if runtime in PEERS else state))
        for runtime in runtimes
        for state in CACHE_STATES
        if runtime != "native" and "native" in runtimes
    }
    time_rows, memory_rows = [], []
    for name, result in results.items():
        pairs = [(result[native], result[reference]) for native, reference in comparisons.values()]
        speedups = [compute_ratio(reference.seconds, native.seconds) for native, reference in pairs]
        memory_ratios = [compute_ratio(native.peak_bytes, reference.peak_bytes) for native, reference in pairs]
        time_rows.append(TableRow(name, [format_duration(result[key].seconds) for key in columns], speedups))
        memory_rows.append(TableRow(name, [format_megabytes(result[key].peak_bytes) for key in columns], memory_ratios))
    print_table(["Start-up", *titles, *(f"Speed {title}" for title in comparisons)], time_rows)
    print()
    print_table(["Peak memory", *titles, *(f"Memory {title}" for title in comparisons)], memory_rows)


def compare_startup(configs: dict[str, list[ModelConfig]], round_count: int) -> None:
    """Measure and print `configs`, which maps each row's name to one config per runtime."""
    first_configs = next(iter(configs.values()))
    measure_startup(first_configs, round_count=1)  # Fills the bytecode cache.
    results = {name: measure_startup(row_configs, round_count) for name, row_configs in configs.items()}
    print_results(results, [config.runtime for config in first_configs])


def add_round_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--rounds", type=int, default=3, help="the number of starts per measurement; default: 3")


def main() -> None:
    parser = create_case_parser(__doc__)
    add_runtime_arguments(parser, RUNTIMES, default=RUNTIMES)
    add_round_argument(parser)
    options = parser.parse_args()
    configs = {
        case.name: [
            ModelConfig(runtime, case, case.model_path, options.threads, options.baseline)
            for runtime in get_selected_runtimes(options)
        ]
        for case in find_cases(options.directories, options.pattern)
    }
    compare_startup(configs, options.rounds)


if __name__ == "__main__":
    main()
