"""The command-line arguments that the benchmarks have in common."""

import argparse
from collections.abc import Collection, Sequence
from pathlib import Path


def create_case_parser(description: str | None, default_directory: str = "zoo/main") -> argparse.ArgumentParser:
    """Return a parser for the arguments of `find_cases`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "directories",
        nargs="*",
        type=Path,
        default=[Path(default_directory)],
        help=f"directories to search for cases; default: {default_directory}",
    )
    parser.add_argument("-k", dest="pattern", default="", help="a regular expression that selects by name")
    return parser


def add_thread_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--threads", type=int, default=2, help="the thread count of each runtime; default: 2")


def add_runtime_arguments(parser: argparse.ArgumentParser, choices: Collection[str], default: Sequence[str]) -> None:
    """Add `--threads`, `--baseline`, and `--runtimes`, which takes a comma-separated subset of `choices`."""

    def parse_runtimes(text: str) -> list[str]:
        runtimes = list(dict.fromkeys(text.split(",")))
        if unknown := [runtime for runtime in runtimes if runtime not in choices]:
            raise argparse.ArgumentTypeError(f"unknown runtime {unknown[0]!r}: choose from {', '.join(choices)}")
        return runtimes

    add_thread_argument(parser)
    parser.add_argument(
        "--runtimes",
        type=parse_runtimes,
        default=",".join(default),
        help=f"a comma-separated subset of {', '.join(choices)}; default: %(default)s",
    )
    parser.add_argument(
        "--baseline",
        type=parse_checkout,
        metavar="DIRECTORY",
        help="another checkout of tfparser, to measure as one more runtime",
    )


def parse_checkout(text: str) -> Path:
    directory = Path(text).resolve()
    if not (directory / "tfparser" / "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a checkout of tfparser: it has no tfparser/__init__.py")
    return directory


def get_selected_runtimes(options: argparse.Namespace) -> list[str]:
    """Return `options.runtimes`, and "baseline" if `options.baseline` is set."""
    return [*options.runtimes, "baseline"] if options.baseline else options.runtimes
