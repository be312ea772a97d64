"""`tfparser bench`."""

import os
from functools import partial
from typing import TYPE_CHECKING

import click

from ...io.preprocessing import Preprocessing
from ..model_options import ModelOptions
from ..options import (
    add_data_arguments,
    add_json_option,
    add_model_argument,
    add_model_options,
    add_preprocessing_options,
)
from ..terminal import format_duration, format_quantity, print_heading, print_hint, print_json, print_line, print_table

if TYPE_CHECKING:
    from ...api.benchmarking import Benchmark, Step

_MAX_PRINTED_STEP_COUNT = 25


@click.command("bench")
@add_model_argument
@add_data_arguments
@click.option("--seconds", metavar="TIME", type=click.FloatRange(0), default=2.0, help="How long to run. [default: 2]")
@click.option("--profile", is_flag=True, help="Time each step, and write a Chrome trace.")
@click.option("--trace", "trace_path", metavar="FILE", help="The trace file. [default: ./MODEL.trace.json]")
@click.option("--html", "html_path", metavar="FILE", help="Write the graph as an HTML page, with layer times.")
@add_json_option
@add_preprocessing_options
@add_model_options
def benchmark_model(
    options: ModelOptions,
    data: tuple[str, ...],
    preprocessing: Preprocessing,
    seconds: float,
    profile: bool,
    trace_path: str | None,
    html_path: str | None,
    as_json: bool,
) -> None:
    """Measure start-up, latency and memory.

    Required inputs without a value receive seeded random values.
    """
    from ...api.benchmarking import bench
    from ..feeds import log_seeded_inputs, read_single_example

    model_name = os.path.basename(os.path.abspath(options.model_path))
    trace_path = trace_path or (f"{os.path.splitext(model_name)[0]}.trace.json" if profile else None)
    feeds = partial(read_single_example, options, data, preprocessing, (trace_path, html_path))
    result = bench(
        options.model_path,
        feeds,
        seconds=seconds,
        profile=bool(trace_path or html_path),
        **options.build_load_arguments(),
    )
    log_seeded_inputs(result.inputs, result.seeded)
    if as_json:
        document = {key: value for key, value in vars(result).items() if key not in ("model", "timeline")}
        inputs = {name: info.shape for name, info in result.inputs.items()}
        print_json(document | {"inputs": inputs, "steps": [vars(step) for step in result.steps]})
    else:
        _print_benchmark(result)
    if trace_path:
        result.write_trace(trace_path)
        print_hint(f"wrote {trace_path}: open it in chrome://tracing or Perfetto")
    if html_path:
        from ...network.passes.specialize import refine_input_shapes
        from ...viewer import write_page
        from ...viewer.boxes import create_network_boxes

        network = refine_input_shapes(result.model.network, result.inputs)
        write_page(html_path, model_name, create_network_boxes(network, result.timeline))
        print_hint(f"wrote {html_path}")


def _print_benchmark(result: Benchmark) -> None:
    load_time, first_run_time = map(format_duration, (result.load_seconds, result.first_run_seconds))
    start_up_time = format_duration(result.load_seconds + result.first_run_seconds)
    latency = ", ".join(f"{name} {format_duration(seconds)}" for name, seconds in result.latency.items())
    print_line(f"backend   {result.backend}, {result.threads} thread{'s' * (result.threads > 1)}")
    print_line(f"start-up  {start_up_time}: load {load_time}, first run {first_run_time}")
    print_line(f"latency   {latency} ({result.runs:,} runs)")
    if result.peak_memory:
        print_line(f"memory    {format_quantity(result.peak_memory, 'B')} peak, for the whole process")
    if result.steps:
        total_seconds = sum(step.seconds for step in result.steps) or 1
        print_heading("Steps, slowest first")
        rows = [_format_step(step, total_seconds) for step in result.steps[:_MAX_PRINTED_STEP_COUNT]]
        print_table([("time", "percent", "GFLOP/s", "backend", "kernel", "nodes"), *rows], right_aligned=(0, 1, 2))
        if omitted_steps := result.steps[_MAX_PRINTED_STEP_COUNT:]:
            omitted_time = format_duration(sum(step.seconds for step in omitted_steps))
            print_line(f"  and {len(omitted_steps):,} more, {omitted_time} in total: --json lists them")


def _format_step(step: Step, total_seconds: float) -> tuple[str, ...]:
    nodes = ", ".join(step.nodes[:3]) + f" and {len(step.nodes) - 3} more" * (len(step.nodes) > 3)
    kernel = step.kernel + f" x{step.calls}" * (step.calls > 1)
    throughput = f"{step.gflops:.1f}" if step.gflops else ""
    return format_duration(step.seconds), f"{step.seconds / total_seconds:.1%}", throughput, step.backend, kernel, nodes
