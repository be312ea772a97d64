"""`tfparser ops`."""

import click

from ..terminal import print_line


@click.command("ops")
def list_ops() -> None:
    """List the supported TensorFlow ops, one per line."""
    from ...importer.registry import get_all_handlers

    for op in get_all_handlers():
        print_line(op)
