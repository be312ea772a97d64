"""`tfparser verify`."""

from functools import partial

import click

from ...io.preprocessing import Preprocessing
from ..model_options import ModelOptions
from ..options import add_data_arguments, add_model_argument, add_model_options, add_preprocessing_options
from ..terminal import print_line, print_table


@click.command("verify")
@add_model_argument
@add_data_arguments
@click.option("--tolerance", metavar="FRACTION", type=click.FloatRange(0),
              help="The maximum error of a float output, relative to its largest value. [default: 1e-4]")  # fmt: skip
@add_preprocessing_options
@add_model_options
def verify_model(
    options: ModelOptions, data: tuple[str, ...], preprocessing: Preprocessing, tolerance: float | None
) -> None:
    """Compare the results with TensorFlow's own.

    Requires TensorFlow. Required inputs without a value receive seeded random values. If an output differs, the first
    node that differs is reported, and the exit status is 1.
    """
    from ...api.verification import verify
    from ..feeds import log_seeded_inputs, read_single_example

    feeds = partial(read_single_example, options, data, preprocessing, ())
    result = verify(options.model_path, feeds, tolerance=tolerance, **options.build_load_arguments())
    log_seeded_inputs(result.inputs, result.seeded)
    print_table(
        ("ok" if difference.ok else "DIFFERS", name, difference.info, difference.detail)
        for name, difference in result.outputs.items()
    )
    if result.ok:
        print_line(f"Every output agrees with TensorFlow {result.tensorflow}.")
        return
    if first := result.first_difference:
        print_line(f"The first node that differs is the {first.op} node {first.node!r}: {first.difference.detail}")
    if result.is_random:
        print_line("The graph has random ops, whose values never match TensorFlow's; a training flag may disable them.")
    click.get_current_context().exit(1)
