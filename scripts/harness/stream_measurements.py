"""Runs a stream of requests inside a runtime's worker process."""

import os
from collections.abc import Iterator
from itertools import batched, chain
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import numpy as np

from scripts.harness.cases import Case, save_arrays
from scripts.harness.memory import read_peak_memory
from scripts.harness.runtimes import BindFeeds, ModelConfig, get_output_list, load_model
from scripts.harness.streams import Stream


class StreamResult(NamedTuple):
    """All fields are None if the runtime failed."""

    first_pass_seconds: float | None = None
    peak_bytes: float | None = None
    """The peak resident size at the end of the first pass."""
    second_pass_seconds: float | None = None


def run_requests(bind_feeds: BindFeeds, case: Case, stream: Stream) -> Iterator[tuple[float, list[np.ndarray]]]:
    """Yield the latency and the outputs of each request of `stream`. The next request may overwrite the outputs."""
    feeds = case.load_feeds()
    for request in stream.generate_requests(case):
        feeds = feeds | request
        run_inference = bind_feeds(feeds)
        start_time = perf_counter()
        outputs = run_inference()
        latency = perf_counter() - start_time
        outputs = get_output_list(outputs)
        yield latency, outputs
        for input_name, output_name in stream.carried_state.items():
            feeds[input_name] = outputs[case.output_names.index(output_name)]


def run_pass(bind_feeds: BindFeeds, case: Case, stream: Stream) -> tuple[float, list[list[np.ndarray]]]:
    """Return the total latency of `stream`, and the outputs of the requests at `stream.checked_indices`."""
    total_seconds, checked_outputs = 0.0, []
    for index, (latency, outputs) in enumerate(run_requests(bind_feeds, case, stream)):
        total_seconds += latency
        if index in stream.checked_indices:
            checked_outputs.append([np.array(y) for y in outputs])
    return total_seconds, checked_outputs


def write_expected_outputs(case: Case, output_path: Path, stream: Stream) -> None:
    """Write TensorFlow's outputs for the checked requests of `stream` to `output_path`."""
    _, checked_outputs = run_pass(load_model(ModelConfig("tensorflow", case, case.model_path, 0)), case, stream)
    save_arrays(output_path, [], list(chain.from_iterable(checked_outputs)))


def check_pass(case: Case, checked_outputs: list[list[np.ndarray]], expected_path: Path) -> None:
    with np.load(expected_path) as arrays:
        expected_outputs = batched(arrays.values(), len(case.output_names), strict=True)
        for outputs, expected in zip(checked_outputs, expected_outputs, strict=True):
            case.check_outputs(outputs, expected)


def measure_stream(
    config: ModelConfig, stream: Stream, expected_path: Path, cache_directory: str, has_second_pass: bool
) -> StreamResult:
    """Load the model, run one untimed request, then time `stream`. Raise if an output differs from TensorFlow's."""
    os.environ["TFPARSER_CACHE"] = cache_directory
    case, bind_feeds = config.case, load_model(config)
    case.check_outputs(get_output_list(bind_feeds(case.load_feeds())()), case.load_expected_outputs())
    first_pass_seconds, checked_outputs = run_pass(bind_feeds, case, stream)
    result = StreamResult(first_pass_seconds, read_peak_memory())
    check_pass(case, checked_outputs, expected_path)
    if not has_second_pass:
        return result
    second_pass_seconds, checked_outputs = run_pass(bind_feeds, case, stream)
    check_pass(case, checked_outputs, expected_path)
    return result._replace(second_pass_seconds=second_pass_seconds)
