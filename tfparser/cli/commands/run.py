"""`tfparser run`."""

import os
from itertools import islice
from typing import TYPE_CHECKING

import click

from ...io.preprocessing import Hints, Preprocessing
from ..model_options import ModelOptions
from ..option_parsers import parse_value_range
from ..options import (
    add_data_arguments,
    add_model_argument,
    add_model_options,
    add_preprocessing_options,
    create_option,
)
from ..terminal import print_hint, print_line, print_table

if TYPE_CHECKING:
    from ...io.labels import Labels
    from ...network.graph.dtypes import Array

_MAX_PRINTED_ROW_COUNT = 20


@click.command("run")
@add_model_argument
@add_data_arguments
@click.option("-o", "output_path", metavar="PATH", help="A .npy, .npz, .json, .csv or image file, or a directory.")
@click.option("--labels", "labels_path", metavar="FILE", help="Class names, one per line: show the top classes.")
@click.option("--top", "top_k", metavar="COUNT", type=click.IntRange(1), default=5,
              help="The number of classes to show. [default: 5]")  # fmt: skip
@create_option("--output-range", metavar="LOW,HIGH", parse=parse_value_range, example="0,255",
               help="The values of black and white in a result. [default: as --range]")  # fmt: skip
@add_preprocessing_options
@click.option("--format", "output_format", type=click.Choice(["npy", "npz", "json", "csv", "png", "jpg"]),
              help="Many files: the results' format. [default: npy, or npz for several outputs]")  # fmt: skip
@click.option("--batch", "batch_size", metavar="COUNT", type=click.IntRange(1),
              help="Many files: the maximum batch size.")  # fmt: skip
@click.option("--resume", is_flag=True, help="Many files: keep the results that are up to date.")
@click.option("--ray", "ray_address", metavar="ADDRESS", help="Many files: run on this Ray cluster, such as auto.")
@add_model_options
def run_model(
    options: ModelOptions,
    data: tuple[str, ...],
    preprocessing: Preprocessing,
    output_path: str | None,
    labels_path: str | None,
    top_k: int,
    output_range: tuple[float, float] | None,
    output_format: str | None,
    batch_size: int | None,
    resume: bool,
    ray_address: str | None,
) -> None:
    """Run a model on files, directories or values.

    FILE is an image, a .wav, .csv, .npy or .npz file, a directory, a glob pattern, or a value such as 0.5, false or
    1,2,3. NAME= is required only to distinguish multiple inputs. Without -o, a summary of each output is printed.

    \b
      tfparser run upscaler.pb small.png -o large.png
      tfparser run classifier.pb cat.jpg --range -1,1 --labels labels.txt
      tfparser run detector.pb image=photos/ threshold=0.7 -o results/
    """
    from ...api.loading import parse
    from ...io.inputs.arguments import bind_arguments
    from ...io.inputs.feed_reader import get_suffix
    from ...io.labels import Labels
    from ...io.outputs.result_writer import ResultWriter, check_output_format
    from ...network.runtime.model import Model
    from ..feeds import read_feeds

    is_directory = output_path and (os.path.isdir(output_path) or not get_suffix(output_path))
    output_directory = output_path if is_directory else None
    if not output_directory and (output_format or resume):
        raise click.UsageError("--format and --resume require an output directory: add -o DIRECTORY")
    labels = Labels.from_file(labels_path, top_k) if labels_path else None
    writer = ResultWriter(labels, output_range, preprocessing.range, preprocessing.bgr)
    network = parse(options.model_path, **options.build_parse_arguments())
    output_names = [name for name in network.outputs if name not in network.state]
    output_format = output_format or ("npy" if len(output_names) == 1 else "npz")
    suffix = get_suffix(output_path) if output_path and not output_directory else f".{output_format}"
    check_output_format(suffix, output_names)
    arguments = bind_arguments(network, data, output_directory)
    if (output_directory or ray_address) and arguments.files and not arguments.file_lists:
        name = next(iter(arguments.files))
        arguments.file_lists[name] = [arguments.files.pop(name)]
    if arguments.file_lists and output_path and not output_directory:
        raise click.UsageError(f"multiple files require an output directory, as in -o results/ --format {suffix[1:]}")
    with options.limits.activate():
        feeds = read_feeds(network, arguments, preprocessing)
    if arguments.file_lists:
        from ...io.inputs.schemas import add_schemas
        from ..batch_run import open_manifest, prepare_tasks, run_tasks, skip_completed_tasks

        input_names = tuple(arguments.file_lists)
        tasks = prepare_tasks(options, arguments, labels_path, output_directory, suffix)
        with options.limits.activate():
            preprocessing = add_schemas(preprocessing, network, arguments.file_lists)
        manifest = None
        if output_directory:
            manifest = open_manifest(output_directory, options, network, input_names, feeds, preprocessing, writer)
            tasks = skip_completed_tasks(manifest, tasks) if resume else tasks
        return run_tasks(
            options, network, input_names, tasks, feeds, preprocessing, writer, batch_size, ray_address, manifest
        )
    if output_directory:
        from ...batch.job import create_directory

        create_directory(output_directory)
        output_path = os.path.join(output_directory, f"result{suffix}")
    options.check_output_paths(output_path, input_paths=[*arguments.paths, labels_path])
    model = Model(network, options.backend, options.threads, options.limits)
    del network  # Release the unoptimized weights.
    results = model.run(feeds)
    _print_results(results, labels)
    if output_path:
        hints: Hints = []
        writer.write_results(output_path, results, hints)
        print_hint(f"wrote {output_path}{': ' * bool(hints)}{', '.join(hints)}")
    return None


def _print_results(results: dict[str, Array], labels: Labels | None) -> None:
    from ...io.outputs.summaries import describe_array, format_prediction

    predictions = labels.get_predictions(results) if labels else {}
    for name, array in results.items():
        row_count = len(predictions.get(name, ()))
        rows = list(islice(predictions.get(name, ()), _MAX_PRINTED_ROW_COUNT))
        print_line(name if rows else f"{name}  {describe_array(array)}")
        if len(rows) == 1:
            cells = (("" if score is None else f"{score:.4f}", index, label) for index, label, score in rows[0])
            print_table(cells, right_aligned=(0, 1))
            continue
        print_table((f"row {index}", ", ".join(map(format_prediction, row))) for index, row in enumerate(rows))
        if row_count > _MAX_PRINTED_ROW_COUNT:
            print_line(f"  and {row_count - _MAX_PRINTED_ROW_COUNT:,} more rows: -o FILE.csv writes them all")
