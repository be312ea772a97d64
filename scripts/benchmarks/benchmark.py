"""Measure the latency of tfparser, TensorFlow, OpenVINO, ONNX Runtime and LiteRT, and print a Markdown table."""

import argparse
import json
import statistics
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path

from scripts.harness.arguments import add_runtime_arguments, create_case_parser, get_selected_runtimes
from scripts.harness.cases import Case, find_cases
from scripts.harness.conversion_cache import create_large_image_case, get_model_path
from scripts.harness.runtimes import DISPLAY_NAMES, PEERS, TENSORFLOW_RUNTIMES, ModelConfig
from scripts.harness.tables import TableRow, compute_ratio, format_duration, print_errors, print_table
from scripts.harness.workers import Worker, WorkerError, create_workers

RUNTIMES = ("native", "numpy", *PEERS)
ROUND_SECONDS = 0.08
MIN_ROUND_COUNT = 3
SINGLE_CALL_SLOWDOWN = 4
"""A runtime that is this many times slower than the fastest, and whose call exceeds a round, is timed only once."""

# column title -> (the runtime, the runtimes whose fastest it is compared with)
SPEEDUP_COLUMNS = {
    "Speed vs fastest peer": ("native", PEERS),
    "vs TensorFlow": ("native", TENSORFLOW_RUNTIMES),
    "numpy vs TensorFlow": ("numpy", TENSORFLOW_RUNTIMES),
    "vs baseline": ("native", ("baseline",)),
}


@dataclass
class CaseResult:
    name: str
    round_latencies: dict[str, list[float]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)

    @property
    def latencies(self) -> dict[str, float]:
        return {runtime: statistics.median(samples) for runtime, samples in self.round_latencies.items()}

    def find_fastest(self, runtimes: Collection[str] = PEERS) -> str | None:
        return min(self.round_latencies.keys() & runtimes, key=self.latencies.get, default=None)

    def compute_speedup(self, runtime: str = "native", references: Collection[str] = PEERS) -> float | None:
        """Return the speed of `runtime` relative to the fastest of `references`."""
        return compute_ratio(self.latencies.get(self.find_fastest(references)), self.latencies.get(runtime))

    @contextmanager
    def exclude_on_error(self, runtime: str) -> Iterator[None]:
        """If the block raises WorkerError, record its message and discard the measurements of `runtime`."""
        try:
            yield
        except WorkerError as error:
            self.errors[runtime] = str(error)
            self.round_latencies.pop(runtime, None)


def measure_case(case: Case, workers: dict[str, Worker], converter: Worker, options: argparse.Namespace) -> CaseResult:
    """Time `case` in each of `workers`, in interleaved rounds, so that drift in CPU speed affects all equally."""
    result, model_paths, estimates = CaseResult(case.name), {}, {}
    for runtime in workers:
        with result.exclude_on_error(runtime):
            model_paths[runtime] = get_model_path(converter, case, runtime)
    for runtime, model_path in model_paths.items():
        config = ModelConfig(runtime, case, model_path, options.threads, options.baseline)
        with result.exclude_on_error(runtime):
            estimates[runtime] = workers[runtime].call_function("measurements:warm_up_model", config)
    min_latency = min(estimates.values(), default=0)
    threshold = max(options.seconds / MIN_ROUND_COUNT, SINGLE_CALL_SLOWDOWN * min_latency)
    result.round_latencies = {
        runtime: [latency] if latency > threshold else [] for runtime, latency in estimates.items()
    }
    remaining_runtimes = [runtime for runtime, samples in result.round_latencies.items() if not samples]
    round_count = max(MIN_ROUND_COUNT, round(options.seconds / max(ROUND_SECONDS, min_latency)))
    for runtime in remaining_runtimes * round_count:
        if runtime not in result.errors:
            with result.exclude_on_error(runtime):
                latency = workers[runtime].call_function("measurements:measure_latency", options.seconds / round_count)
                result.round_latencies[runtime].append(latency)
    return result


def print_results(results: Iterable[CaseResult], runtimes: list[str]) -> list[CaseResult]:
    """Print each of `results` as it is produced, then the means and the errors. Return `results` as a list."""
    columns = {
        title: (runtime, references)
        for title, (runtime, references) in SPEEDUP_COLUMNS.items()
        if runtime in runtimes and set(references) & set(runtimes)
    }
    printed_results = []

    def create_row(result: CaseResult) -> TableRow:
        printed_results.append(result)
        durations = {runtime: format_duration(result.latencies.get(runtime)) for runtime in runtimes}
        cells = [f"**{text}**" if runtime == result.find_fastest() else text for runtime, text in durations.items()]
        return TableRow(result.name, cells, [result.compute_speedup(*column) for column in columns.values()])

    print_table(["Model", *(DISPLAY_NAMES[runtime] for runtime in runtimes), *columns], map(create_row, results))
    print_errors(
        [
            (result.name, DISPLAY_NAMES[runtime], message)
            for result in printed_results
            for runtime, message in result.errors.items()
        ]
    )
    return printed_results


def write_json(path: Path, results: list[CaseResult], thread_count: int) -> None:
    rows = [
        asdict(result) | {"seconds": result.latencies, "peer": result.find_fastest(), "speed": result.compute_speedup()}
        for result in results
    ]
    path.write_text(json.dumps({"threads": thread_count, "rows": rows}, indent=1))


def main() -> int:
    parser = create_case_parser(__doc__)
    add_runtime_arguments(parser, RUNTIMES, default=RUNTIMES)
    parser.add_argument("--seconds", type=float, default=0.5, help="measured time per runtime and case; default: 0.5")
    parser.add_argument("--large-image", action="store_true", help="run the models with dynamic sizes on 640x360")
    parser.add_argument("--prepare", action="store_true", help="only fill the cache of the peers' conversions")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    options = parser.parse_args()
    cases, runtimes = find_cases(options.directories, options.pattern), get_selected_runtimes(options)

    with create_workers(1 + len(runtimes)) as (converter, *runtime_workers):
        if options.large_image:
            cases = [large_case for case in cases if (large_case := create_large_image_case(converter, case))]
        if options.prepare:
            for case in cases:
                for runtime in runtimes:
                    with suppress(WorkerError):
                        get_model_path(converter, case, runtime)
            return 0
        workers = dict(zip(runtimes, runtime_workers))
        results = print_results((measure_case(case, workers, converter, options) for case in cases), runtimes)
    if options.json:
        write_json(options.json, results, options.threads)
    return int(any(result.errors.keys() - PEERS for result in results))


if __name__ == "__main__":
    raise SystemExit(main())
