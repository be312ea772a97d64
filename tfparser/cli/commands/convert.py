"""`tfparser convert`."""

import os

import click

from ..model_options import ModelOptions
from ..options import add_model_argument, add_model_options
from ..terminal import format_quantity, print_line, print_table


@click.command("convert")
@add_model_argument
@click.option("-o", "output_path", metavar="FILE.tfnet", required=True, help="The file to write.")
@add_model_options
def convert_model(options: ModelOptions, output_path: str) -> None:
    """Save a model as a .tfnet file, which loads faster.

    The file records the effect of --input, --output and --set.
    """
    from ...api.loading import load

    options.check_output_paths(output_path)
    # A .tfnet file does not depend on the backend, and the numpy backend starts fastest.
    model = load(options.model_path, **options.build_parse_arguments(), backend="numpy")
    model.save(output_path)
    print_line(f"wrote {output_path} ({format_quantity(os.path.getsize(output_path), 'B')})")
    endpoints = {"input": model.inputs, "output": model.outputs}
    print_table((direction, name, info) for direction, infos in endpoints.items() for name, info in infos.items())
