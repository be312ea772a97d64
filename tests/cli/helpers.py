import os
import subprocess
import sys
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from PIL import Image

import tfparser
from tfparser.cli import dispatch_command

ROOT = Path(__file__).parents[2]
DENOISER = ROOT / "models" / "denoiser.pb"
NOISY = ROOT / "models" / "noisy.png"


def invoke_command(*arguments, status=0):
    """Run the command in this process. Any exception other than an exit fails the test."""
    result = CliRunner().invoke(dispatch_command, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def run_cli(command, *arguments, status=0):
    """Run `command` on the numpy backend, which compiles nothing."""
    return invoke_command(command, "--backend", "numpy", *arguments, status=status)


def get_error_message(*arguments):
    return run_cli(*arguments, status=1).stderr


def run_python_process(*arguments, **environment):
    """Run a Python subprocess that imports the same tfparser as this process."""
    environment = os.environ | {"PYTHONPATH": str(Path(tfparser.__file__).parents[1])} | environment
    return subprocess.run([sys.executable, *map(str, arguments)], env=environment, capture_output=True, text=True)


def save_identity_model(shape, dtype=np.float32, path="identity.tfnet"):
    """Save a model that returns its input, and return its path."""
    builder = tfparser.Builder()
    tfparser.Model(builder.build({"y": builder.input("x", shape, dtype)}), backend="numpy").save(path)
    return path


def read_feed(shape, *arguments, dtype=np.float32):
    """Return the tensor that `run` feeds for `arguments` to an input of `shape` and `dtype`."""
    run_cli("run", save_identity_model(shape, dtype), *arguments, "-o", "fed.npy")
    return np.load("fed.npy")


def freeze_graph(build, path="model.pb"):
    """Save the graph that `build(tf.compat.v1)` creates, and return its path."""
    from tests.reference import tf  # Imported on demand: most CLI tests run without TensorFlow.

    with tf.Graph().as_default() as graph:
        build(tf.compat.v1)
    Path(path).write_bytes(graph.as_graph_def().SerializeToString())
    return path


def save_image(path, rng, size=(6, 4), channels=3):
    pixels = rng.integers(0, 256, (size[1], size[0], channels), np.uint8)
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels[..., 0] if channels == 1 else pixels).save(path)
    return pixels
