"""Runs Python programs in subprocesses."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def start_python(program, *arguments, **environment):
    command = [sys.executable, "-c", program, *map(str, arguments)]
    variables = {name: str(value) for name, value in (os.environ | environment).items() if value is not None}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True, cwd=ROOT, env=variables)


def wait_for_exit(process, status=0):
    """Return the stdout of `process`, which must exit with `status` and an empty stderr."""
    try:
        output, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert (process.returncode, errors) == (status, "")
    return output.strip()


def run_python(program, *arguments, **environment):
    """Return the stdout of `program`. A None in `environment` unsets that variable."""
    return wait_for_exit(start_python(program, *arguments, **environment))
