"""Measure streams of requests with varying shapes against TensorFlow, OpenVINO and ONNX Runtime."""

import argparse
import hashlib
import re
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from scripts.harness.arguments import add_runtime_arguments, create_case_parser, get_selected_runtimes
from scripts.harness.cases import Case, find_cases
from scripts.harness.conversion_cache import get_cached_file, get_model_path
from scripts.harness.runtimes import DISPLAY_NAMES, PEERS, TENSORFLOW_RUNTIMES, ModelConfig
from scripts.harness.stream_measurements import StreamResult
from scripts.harness.streams import STREAMS, Stream
from scripts.harness.tables import (
    TableRow,
    compute_ratio,
    format_duration,
    format_megabytes,
    print_errors,
    print_table,
)
from scripts.harness.workers import Worker, WorkerError, create_workers

RUNTIMES = ("native", *TENSORFLOW_RUNTIMES, "openvino", "onnxruntime")
TIMEOUT_SECONDS = 3600

type Results = dict[str, StreamResult]
"""Keyed by runtime."""


def count_shapes(stream: Stream, case: Case) -> int:
    """Return the number of distinct input shapes in `stream`. Carried state grows with every request."""
    if stream.carried_state:
        return stream.request_count
    return len({tuple(x.shape for x in request.values()) for request in stream.generate_requests(case)})


def get_expected_path(worker: Worker, stream: Stream, case: Case) -> Path:
    """Return the cached file of TensorFlow's outputs for `stream`, which is keyed by the contents of the requests."""
    digest = hashlib.sha256(repr(stream.checked_indices).encode())
    for request in stream.generate_requests(case):
        for x in request.values():
            digest.update(x.tobytes())
    file_name = f"expected-{digest.hexdigest()[:12]}.npz"
    return get_cached_file(worker, case, file_name, "stream_measurements:write_expected_outputs", stream)


def measure_runtime(
    worker: Worker, runtime: str, stream: Stream, case: Case, options: argparse.Namespace, cache_root: str
) -> StreamResult:
    """Measure `stream` on `runtime` in a new process. The result is empty if `options.prepare` is set."""
    expected_path = get_expected_path(worker, stream, case)
    model_path = get_model_path(worker, case, runtime, shape_mode="declared")
    config = ModelConfig(
        runtime, case, model_path, options.threads, options.baseline, copy_outputs=bool(stream.carried_state)
    )
    cache_directory = Path(tempfile.mkdtemp(dir=cache_root) if options.empty_cache else cache_root, runtime)

    def run_in_new_process(has_second_pass: bool) -> StreamResult:
        worker.close()
        arguments = (config, stream, expected_path, str(cache_directory), has_second_pass)
        return worker.call_function("stream_measurements:measure_stream", *arguments)

    if options.prepare:
        worker.close()  # Releases the converter's memory.
        return StreamResult()
    if not (runtime in PEERS or options.empty_cache or cache_directory.exists()):
        run_in_new_process(has_second_pass=False)  # Fills the code cache.
    return run_in_new_process(has_second_pass=runtime == "native")


def measure_rounds(
    worker: Worker, stream: Stream, case: Case, options: argparse.Namespace
) -> tuple[Results, list[tuple[str, str, str]]]:
    """Alternate the runtimes, as the machine's speed drifts. Return the minimum of each figure, and the errors."""
    samples: dict[str, list[StreamResult]] = {runtime: [] for runtime in get_selected_runtimes(options)}
    errors = {}
    with tempfile.TemporaryDirectory() as cache_root:
        for runtime in [*samples] * options.rounds:
            try:
                if runtime not in errors:
                    samples[runtime].append(measure_runtime(worker, runtime, stream, case, options, cache_root))
            except WorkerError as error:
                errors[runtime] = (stream.title, DISPLAY_NAMES[runtime], str(error))
    results = {
        runtime: StreamResult(*[min(filter(None, values), default=None) for values in zip(*runtime_samples)])
        for runtime, runtime_samples in samples.items()
    }
    return results, list(errors.values())


def find_fastest_peer(results: Results) -> str | None:
    seconds = {runtime: results[runtime].first_pass_seconds for runtime in PEERS if runtime in results}
    return min(filter(seconds.get, seconds), key=seconds.get, default=None)


def create_time_row(title: str, shape_count: int, results: Results) -> tuple[list[str], TableRow]:
    """Return the column titles and the row of the time table for `results`."""
    fastest_peer = find_fastest_peer(results)
    cells, ratios = {"Shapes": str(shape_count)}, {}
    for runtime, result in results.items():
        text = format_duration(result.first_pass_seconds)
        cells[DISPLAY_NAMES[runtime]] = f"**{text}**" if runtime == fastest_peer else text
    if native := results.get("native"):
        cells["tfparser, second pass"] = format_duration(native.second_pass_seconds)
        ratios["First pass / second"] = compute_ratio(native.first_pass_seconds, native.second_pass_seconds)
        if results.keys() & PEERS:
            peer_seconds = results.get(fastest_peer, StreamResult()).first_pass_seconds
            ratios["Speed vs fastest peer"] = compute_ratio(peer_seconds, native.first_pass_seconds)
        if baseline := results.get("baseline"):
            ratios["vs baseline"] = compute_ratio(baseline.first_pass_seconds, native.first_pass_seconds)
    return ["Stream", *cells, *ratios], TableRow(title, list(cells.values()), list(ratios.values()))


def create_memory_row(title: str, results: Results) -> tuple[list[str], TableRow]:
    """Return the column titles and the row of the memory table for `results`."""
    cells = {DISPLAY_NAMES[runtime]: format_megabytes(result.peak_bytes) for runtime, result in results.items()}
    ratios = {
        f"Memory vs {DISPLAY_NAMES[runtime]}": compute_ratio(results["native"].peak_bytes, results[runtime].peak_bytes)
        for runtime in ("openvino", "baseline")
        if {"native", runtime} <= results.keys()
    }
    return ["Peak memory", *cells, *ratios], TableRow(title, list(cells.values()), list(ratios.values()))


def print_titled_rows(titled_rows: Sequence[tuple[list[str], TableRow]]) -> None:
    titles, rows = zip(*titled_rows)
    print_table(titles[0], rows)


def main() -> int:
    parser = create_case_parser(f"{__doc__} The streams are {', '.join(STREAMS)}.", "zoo/streams")
    add_runtime_arguments(parser, RUNTIMES, default=RUNTIMES)
    parser.add_argument("--rounds", type=int, default=3, help="new processes for each runtime; the fastest counts")
    parser.add_argument("--empty-cache", action="store_true", help="start tfparser with an empty code cache")
    parser.add_argument("--prepare", action="store_true", help="only cache the conversions and the expected outputs")
    options = parser.parse_args()
    streams = [stream for name, stream in STREAMS.items() if re.search(options.pattern, name)]
    if not streams:
        parser.error(f"no stream matches {options.pattern!r}: choose from {', '.join(STREAMS)}")
    cases = [find_cases(options.directories, f"^{stream.case_name}$")[0] for stream in streams]

    time_rows, memory_rows, errors = [], [], []
    with create_workers(1, TIMEOUT_SECONDS) as (worker,):
        for stream, case in zip(streams, cases):
            print(stream.title, file=sys.stderr)
            results, stream_errors = measure_rounds(worker, stream, case, options)
            errors += stream_errors
            time_rows.append(create_time_row(stream.title, count_shapes(stream, case), results))
            memory_rows.append(create_memory_row(stream.title, results))
    if not options.prepare:
        print_titled_rows(time_rows)
        print()
        print_titled_rows(memory_rows)
    print_errors(errors)
    return int(bool(errors))


if __name__ == "__main__":
    raise SystemExit(main())
