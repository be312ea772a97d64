"""Measure the peak memory of converting and running a large frozen graph, relative to its file size. Needs Linux."""

import argparse
import multiprocessing
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import tfparser
from scripts.harness.memory import read_peak_memory
from scripts.harness.tables import print_header, print_row

WEIGHT_SHAPES = {"dense": (4096, 4096), "one matrix": None, "convolutions": (3, 3, 1024, 1024)}
"""The shape of each layer's weights. Each is followed by a scale, which is folded into them."""
IMAGE_SHAPE = (1, 28, 28)


def write_graph(path: Path, kind: str, byte_count: float) -> tuple[np.ndarray, np.ndarray]:
    """Write a graph with `byte_count` bytes of weights to `path`. Return an input and TensorFlow's output."""
    import tensorflow as tf  # A module-level import would add TensorFlow's memory to the measured processes.

    rng = np.random.default_rng(0)
    shape = WEIGHT_SHAPES[kind] or (int((byte_count / 4) ** 0.5),) * 2
    y = x = rng.standard_normal((*(IMAGE_SHAPE if len(shape) == 4 else (1,)), shape[-1]), np.float32)

    def apply_layer(x: Any, weights: Any, scale: Any) -> Any:
        return tf.nn.relu((tf.nn.conv2d(x, weights, 1, "SAME") if len(shape) == 4 else x @ weights) * scale)

    graph = tf.Graph()
    with graph.as_default():
        tensor = tf.compat.v1.placeholder(tf.float32, x.shape, "x")
    for _ in range(round(byte_count / 4 / np.prod(shape))):
        weights = rng.random(shape, np.float32) - 0.5
        scale = np.float32(rng.uniform(0.9, 1.1, shape[-1]) * (24 / np.prod(shape[:-1])) ** 0.5)
        y = apply_layer(tf.constant(y), weights, scale).numpy()
        with graph.as_default():
            tensor = apply_layer(tensor, weights, scale)
    path.write_bytes(graph.as_graph_def().SerializeToString())
    return x, y


def measure_conversion(source_path: Path, output_path: Path) -> int:
    tfparser.load(source_path).save(output_path)
    return read_peak_memory()


def measure_inference(path: Path, x: np.ndarray, expected: np.ndarray) -> int:
    np.testing.assert_allclose(tfparser.load(path)(x), expected, rtol=0, atol=1e-3 * expected.max())
    return read_peak_memory()


def call_in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(WEIGHT_SHAPES), help=f"a subset of {list(WEIGHT_SHAPES)}")
    parser.add_argument("--gigabytes", type=float, default=1.5)
    options = parser.parse_args()
    print_header("Graph", "File", "Convert", "Run the .pb", "Run the .tfnet")
    for kind in options.kinds:
        with tempfile.TemporaryDirectory() as directory:
            frozen_path, converted_path = Path(directory, "model.pb"), Path(directory, "model.tfnet")
            x, expected = call_in_new_process(write_graph, frozen_path, kind, options.gigabytes * 1e9)
            peaks = [call_in_new_process(measure_conversion, frozen_path, converted_path)]
            peaks += [
                call_in_new_process(measure_inference, path, x, expected) for path in (frozen_path, converted_path)
            ]
            file_size = frozen_path.stat().st_size
            print_row(kind, f"{file_size / 1e9:.2f} GB", *(f"{peak / file_size:.2f}x" for peak in peaks))


if __name__ == "__main__":
    main()
