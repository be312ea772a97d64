"""The entry point of `python -m tfparser`."""

from .cli import main

main()
