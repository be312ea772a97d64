"""Measure how the load time, passes included, and the time of the first run scale with the node count."""

import argparse
import time

import numpy as np
import tensorflow as tf

import tfparser
from scripts.harness.tables import format_duration, print_header, print_row

NODES_PER_BLOCK = 10
INPUT_SHAPE = (1, 4, 4, 4)


def build_residual_chain(node_count: int) -> bytes:
    """Return about `node_count` nodes of residual blocks, each with a Pad, scale and bias to fold into a Conv2D."""
    rng = np.random.default_rng(0)
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, INPUT_SHAPE)
        for _ in range(node_count // NODES_PER_BLOCK):
            kernel, scale, bias = (rng.normal(0, 0.03, shape).astype(np.float32) for shape in ((3, 3, 4, 4), 4, 4))
            y = tf.nn.conv2d(tf.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), kernel, 1, "VALID")
            x += tf.tanh(y * scale + bias)
    return graph.as_graph_def().SerializeToString()


def measure_load_time(graph_bytes: bytes, backend: str) -> tuple[float, float]:
    start_time = time.perf_counter()
    model = tfparser.load(graph_bytes, backend=backend)
    load_end_time = time.perf_counter()
    model(np.ones(INPUT_SHAPE, np.float32))
    return load_end_time - start_time, time.perf_counter() - load_end_time


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("node_counts", nargs="*", type=int, default=[5_000, 50_000])
    parser.add_argument("--backend", default="native")
    options = parser.parse_args()
    measure_load_time(build_residual_chain(100), options.backend)  # Excludes imports and kernel compilation.
    print_header("Nodes", "Load", "First run", "Load per node", "First run per node")
    for node_count in options.node_counts:
        durations = measure_load_time(build_residual_chain(node_count), options.backend)
        print_row(
            f"{node_count:,}",
            *map(format_duration, durations),
            *(format_duration(seconds / node_count) for seconds in durations),
        )


if __name__ == "__main__":
    main()
