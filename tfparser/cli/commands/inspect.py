"""`tfparser inspect`."""

import shlex
import textwrap
from dataclasses import replace
from typing import TYPE_CHECKING

import click

from ..model_options import ModelOptions
from ..options import add_json_option, add_model_argument, add_model_options
from ..terminal import (
    format_quantity,
    print_heading,
    print_hint,
    print_json,
    print_line,
    print_table,
    translate_keywords,
)

if TYPE_CHECKING:
    from ...api.inspection import Inspection
    from ...network.graph.tensor_info import TensorInfo


@click.command("inspect")
@add_model_argument
@add_json_option
@click.option("--layers", is_flag=True, help="List the converted network as typed text.")
@click.option("--search", metavar="TEXT", help="List the tensors whose name contains TEXT, or whose op is TEXT.")
@click.option("--html", "html_path", metavar="FILE", help="Write the graph as an HTML page.")
@click.option("--profile", is_flag=True, help="With --html: time each layer, on seeded inputs.")
@add_model_options
def inspect_model(
    options: ModelOptions, as_json: bool, layers: bool, search: str | None, html_path: str | None, profile: bool
) -> None:
    """Describe a model, and print the command that runs it."""
    from ...api.inspection import inspect
    from ...network.support.errors import require
    from ..example_command import build_example_command

    if profile and not html_path:
        raise click.UsageError("--profile requires --html; `tfparser bench --profile` prints the times")
    options.check_output_paths(html_path)
    report = inspect(options.model_path, **options.build_parse_arguments())
    require(report.network or not (layers or profile), str(report.problem))
    if search is not None:
        _print_search_results(report, search, as_json)
    elif as_json:
        listing = {"layers": str(report.network).split("\n")} if layers else {}
        print_json(report.as_dict() | listing)
    elif layers:
        for line in str(report.network).split("\n"):
            print_line(line)
    else:
        _print_report(report)
        if report.network:
            print_heading("Run it")
            command, hints = build_example_command(options, report)
            for line in (shlex.join(command), *hints):
                print_line(f"  {line}")
    if html_path:
        _write_html(options, report, html_path, profile)


def _print_search_results(report: Inspection, pattern: str, as_json: bool) -> None:
    from ...network.support.errors import Error, suggest_names

    tensors = report.search(pattern)
    if not tensors:
        hint = suggest_names(pattern, (tensor.name for tensor in report.search("")))
        raise Error(f"no node matches {pattern!r}{hint}")
    if as_json:
        print_json([{"name": name, "op": op, "type": info and str(info)} for name, op, info in tensors])
    else:
        print_table((name, op, info or "") for name, op, info in tensors)


def _write_html(options: ModelOptions, report: Inspection, path: str, profile: bool) -> None:
    steps = []
    if profile and report.network:
        from ...api.benchmarking import bench
        from ...network.passes.specialize import refine_input_shapes
        from ...network.runtime.model import Model
        from ..feeds import log_seeded_inputs

        model = Model(report.network, options.backend, options.threads, options.limits)
        benchmark = bench(model, seconds=0.3, profile=True)
        log_seeded_inputs(benchmark.inputs, benchmark.seeded)
        steps = benchmark.timeline
        report = replace(report, network=refine_input_shapes(report.network, benchmark.inputs))
    report.write_html(path, steps)
    print_hint(f"wrote {path}")


def _format_endpoint(name: str, info: TensorInfo | None, report: Inspection) -> tuple[str, str, str]:
    hints = ["optional"] * (name in report.optional)
    if name in report.flags:
        default = report.flags[name]
        hints.append("a training flag" + ("" if default is None else f", {default} by default"))
    if info and info.shape is None:
        hints.append("unknown rank")
    return name, str(info or "unknown type"), ", ".join(hints)


def _print_report(report: Inspection) -> None:
    producer = "" if report.producer is None else f", producer version {report.producer}"
    print_line(f"{report.name}: {report.kind}{producer}, {sum(report.ops.values()):,} nodes")
    if report.signatures:
        print_line(f"Signatures: {', '.join(report.signatures)}")
    for title, endpoints in (("Inputs", report.inputs), ("Outputs", report.outputs)):
        print_heading(title)
        print_table([_format_endpoint(name, info, report) for name, info in endpoints.items()] or [("none",)])
    if report.warnings:
        print_heading("Warnings")
        for message in report.warnings:
            print_line(f"  {translate_keywords(message)}")
    print_heading("Size")
    print_line(f"  {report.parameters:,} parameters")
    if report.flops:
        shapes = ", ".join(f"{name} {info}" for name, info in report.flops_inputs.items())
        print_line(f"  {format_quantity(report.flops, 'FLOP')} per run{' on ' * bool(shapes)}{shapes}")
    if report.flops_are_partial:
        print_line("  The FLOP count excludes data-dependent loops, branches and shapes.")
    print_heading("Ops")
    for line in textwrap.wrap(", ".join(f"{op}\xa0{count}" for op, count in report.ops.items()), 100):
        print_line("  " + line.replace("\xa0", " "))
    if report.unsupported:
        print_heading("Unsupported ops" + (", in branches that may never be taken" if report.network else ""))
        print_table((op, count, f"such as {example}") for op, (count, example) in report.unsupported.items())
    if report.problem:
        print_heading("Conversion error")
        print_line(f"  {translate_keywords(report.problem)}")
