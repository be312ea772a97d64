"""Freeze the benchmark models, each into a case directory: model.pb, case.json, and io.npz with TensorFlow's output."""

import argparse
import os
from collections.abc import Callable
from pathlib import Path

os.environ["TF_ENABLE_ONEDNN_OPTS"] = "1"  # Without it, TensorFlow has no NCHW kernels for the CPU.

import keras
import numpy as np
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from scripts.generators import architectures, layer_graphs
from scripts.harness.cases import save_case

TOLERANCE = 1e-4
# Seeded networks amplify rounding more than trained ones do.
NETWORK_TOLERANCE = 1e-3


def write_case(
    directory: Path,
    function: Callable[..., tf.Tensor],
    shapes: list[tuple[int | None, ...]],
    feeds: list[np.ndarray],
    tolerance: float,
) -> None:
    """Freeze `function` for inputs of `shapes`, and write it to `directory` with its output for `feeds`."""
    specs = [tf.TensorSpec(shape, x.dtype, f"input_{index}") for index, (shape, x) in enumerate(zip(shapes, feeds))]
    traced = tf.function(lambda *inputs: function(*inputs), autograph=False).get_concrete_function(*specs)
    # tf2onnx cannot convert a loop of dynamic length once its While is lowered to Switch and Merge nodes.
    frozen = convert_variables_to_constants_v2(traced, lower_control_flow=all(None not in shape for shape in shapes))
    (expected,) = (y.numpy() for y in frozen(*map(tf.constant, feeds)))
    if not np.isfinite(expected).all() or expected.std() < 10 * tolerance * np.abs(expected).max():
        raise ValueError(f"{directory.name} has a near-constant or non-finite output, which cannot detect errors")
    graph = frozen.graph.as_graph_def()
    nodes = [*graph.node, *(node for body in graph.library.function for node in body.node_def)]
    metadata = {
        "model": "model.pb",
        "inputs": [x.name for x in frozen.inputs],
        "outputs": [y.name for y in frozen.outputs],
        "ops": sorted({node.op for node in nodes}),
        "tolerance": tolerance,
    }
    save_case(directory, metadata, feeds, [expected])
    (directory / "model.pb").write_bytes(graph.SerializeToString())
    print(f"{directory}: {len(nodes)} nodes, output {expected.shape} from {expected.min():.3g} to {expected.max():.3g}")


def write_keras_case(directory: Path, build_model: Callable[[], keras.Model], batch_size: int | None) -> None:
    model, rng = build_model(), np.random.default_rng(0)
    architectures.calibrate_weights(model, rng)

    def run_model(*inputs: tf.Tensor) -> tf.Tensor:
        return model(keras.tree.pack_sequence_as(model.input, inputs), training=False)

    shapes = [(batch_size, *x.shape[1:]) for x in model.inputs]
    write_case(
        directory, run_model, shapes, architectures.generate_inputs(model, batch_size or 1, rng), NETWORK_TOLERANCE
    )


def write_op_case(directory: Path, function: Callable[..., tf.Tensor], shapes: list[tuple[int, ...]]) -> None:
    feeds = [np.random.uniform(-1, 1, shape).astype(np.float32) for shape in shapes]
    write_case(directory, function, shapes, feeds, TOLERANCE)


MODEL_SETS = {
    "main": [(write_keras_case, architectures.MAIN_MODELS)],
    "wide": [(write_keras_case, architectures.WIDE_MODELS), (write_op_case, layer_graphs.WIDE_GRAPHS)],
    "streams": [(write_keras_case, architectures.STREAM_MODELS)],
    "layers": [(write_op_case, layer_graphs.LAYER_GRAPHS)],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=MODEL_SETS, default=["main"])
    parser.add_argument("-o", "--output", type=Path, default=Path("zoo"), help="cases go to OUTPUT/SET/NAME")
    parser.add_argument("-k", dest="substring", default="", help="only models whose name contains this text")
    options = parser.parse_args()
    for set_name in options.sets:
        for write_model, models in MODEL_SETS[set_name]:
            for name, arguments in models.items():
                if options.substring in name:
                    keras.backend.clear_session()
                    keras.utils.set_random_seed(0)
                    write_model(options.output / set_name / name, *arguments)


if __name__ == "__main__":
    main()
