"""Runs Python in a new process, for the benchmarks that include start-up time."""

import os
import subprocess
import sys

from scripts import PROJECT_ROOT
from scripts.harness.conversion_cache import CACHE_DIRECTORY
from scripts.harness.tables import escape_text

# As after `pip install`, timings exclude bytecode compilation: an untimed first run fills this directory.
BYTECODE_ENVIRONMENT = {"PYTHONPYCACHEPREFIX": str(CACHE_DIRECTORY / "bytecode"), "PYTHONDONTWRITEBYTECODE": ""}


def run_python(*arguments: object, stdin: bytes = b"", **environment: str) -> str | None:
    """Run Python with `arguments` in the project root. Return its stdout; if it fails, log why and return None."""
    command = [sys.executable, *map(str, arguments)]
    environment = os.environ | BYTECODE_ENVIRONMENT | environment
    process = subprocess.run(command, cwd=PROJECT_ROOT, env=environment, input=stdin, capture_output=True)
    if process.returncode == 0:
        return process.stdout.decode(errors="replace")
    last_line = process.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    print(escape_text(f"{' '.join(command[1:])}: {last_line or f'exit status {process.returncode}'}"), file=sys.stderr)
    return None
