"""The `tfparser` command. It parses options, calls `api` or `batch`, and prints the results."""

import atexit
import gc
import warnings
from collections.abc import Sequence
from typing import Any

import click

from ..network.support.atomic_file import abort_pending_writes
from ..network.support.errors import Error
from .commands.bench import benchmark_model
from .commands.convert import convert_model
from .commands.inspect import inspect_model
from .commands.ops import list_ops
from .commands.run import run_model
from .commands.verify import verify_model
from .options import escape_negative_literals
from .process import guard_standard_streams, handle_termination_signals
from .terminal import print_error, print_hint, translate_keywords

_INTERRUPT_EXIT_STATUS = 130


class _CommandGroup(click.Group):
    """Lists commands in registration order, and reports warnings and expected errors without a traceback."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        return name, command, escape_negative_literals(command, arguments) if command else arguments

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: print_hint(f"warning: {translate_keywords(message)}")
            try:
                return super().invoke(ctx)
            except Error as error:
                print_error(translate_keywords(error))
                ctx.exit(1)
            except MemoryError:
                print_error("there is not enough memory to finish the command")
                ctx.exit(1)
            except KeyboardInterrupt:
                print_hint("interrupted")
                ctx.exit(_INTERRUPT_EXIT_STATUS)


@click.group(cls=_CommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="tfparser")
def dispatch_command() -> None:
    """Run a frozen TensorFlow graph on a CPU, without TensorFlow.

    MODEL is a .pb or .pbtxt file, a SavedModel, a .meta file or a converted .tfnet.
    Start with `tfparser inspect MODEL`: it prints the command that runs the model.
    """


for command in (inspect_model, run_model, convert_model, verify_model, benchmark_model, list_ops):
    dispatch_command.add_command(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Exit with status 0 on success, 1 for an error in the model or the data, and 2 for a usage error."""
    # Loading allocates many objects and few cycles, so collect garbage rarely, and skip the collection at exit.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    atexit.register(abort_pending_writes)  # A second Ctrl-C abandons the worker threads.
    with handle_termination_signals(), guard_standard_streams():
        dispatch_command.main(arguments, prog_name="tfparser")
