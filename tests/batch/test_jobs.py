import os
from pathlib import Path

import numpy as np
import pytest

import tfparser
from tests.cli.helpers import freeze_graph, get_error_message, run_cli, save_identity_model, save_image
from tfparser.batch.job import Job
from tfparser.batch.manifest import MANIFEST_NAME
from tfparser.network.passes.analysis.batch_independence import can_batch

DYNAMIC_IMAGE_SHAPE = (None, None, None, 3)


def list_results(directory):
    paths = [path for path in Path(directory).rglob("*") if path.is_file() and path.name != MANIFEST_NAME]
    return sorted(path.relative_to(directory).as_posix() for path in paths)


def test_each_result_is_named_after_its_input(rng):
    names = {
        "a.png": "a.png",
        "a.bmp": "a.bmp",
        "B.png": "B.png",
        "b.png": "b.png~2",
        "sub/a.png": "sub/a",
        "c d.png": "c d",
    }
    pixels = {name: save_image(f"in/{name}", rng) for name in names}
    Path("in/notes.md").write_text("not an image")
    run_cli("run", save_identity_model(DYNAMIC_IMAGE_SHAPE, np.uint8), "in", "-o", "in/out")
    run_cli("run", "identity.tfnet", "in", "-o", "in/out")
    assert len(list_results("in/out")) == len(names)
    for name, result in names.items():
        np.testing.assert_array_equal(np.load(f"in/out/{result}.npy")[0], pixels[name])


def test_invalid_file_is_reported_and_the_job_continues(rng):
    pixels = [save_image(f"in/{index:02}.png", rng, (4 + index // 9, 4)) for index in range(40)]
    Path("in/07.png").write_text("broken")
    result = run_cli(
        "run", save_identity_model(DYNAMIC_IMAGE_SHAPE, np.uint8), "in/*.png", "-o", "out/", "--threads", 2, status=1
    )
    assert "07.png: it is not an image" in result.stderr
    assert "39 of 40 files done" in result.stderr
    for index in set(range(40)) - {7}:
        np.testing.assert_array_equal(np.load(f"out/{index:02}.npy")[0], pixels[index])


def test_interrupted_job_resumes(rng, monkeypatch):
    for index in range(5):
        save_image(f"in/{index}.png", rng)
    arguments, write_results = (
        ("run", save_identity_model(DYNAMIC_IMAGE_SHAPE), "in", "-o", "out", "--threads", 1),
        Job._write_results,
    )

    def interrupt(job, example, results):
        if example.task.input_paths[0].endswith("3.png"):
            raise KeyboardInterrupt
        return write_results(job, example, results)

    with monkeypatch.context() as patch:
        patch.setattr(Job, "_write_results", interrupt)
        assert "--resume" in run_cli(*arguments, status=130).stderr
    os.remove("out/0.npy")
    assert "2 of 5 files are already done" in run_cli(*arguments, "--resume").stderr
    assert list_results("out") == [f"{index}.npy" for index in range(5)]


def test_results_never_overwrite_inputs(rng):
    save_image("in/a.png", rng)
    save_image("in/b.png", rng)
    assert "choose another directory" in get_error_message(
        "run", save_identity_model(DYNAMIC_IMAGE_SHAPE), "in", "-o", "in"
    )
    assert "would overwrite the input" in get_error_message(
        "run", "identity.tfnet", "in/*.png", "-o", "in", "--format", "png"
    )
    assert "require an output directory" in run_cli("run", "identity.tfnet", "in", "-o", "all.npy", status=2).stderr


def test_files_of_two_directories_are_paired_by_name():
    model = freeze_graph(lambda tf: tf.placeholder(tf.float32, (), "a") - tf.placeholder(tf.float32, (), "b"))
    for directory, values in (("left", (5, 7)), ("right", (1, 2))):
        os.mkdir(directory)
        for name, value in zip("xy", values):
            np.save(f"{directory}/{name}.npy", value)
    run_cli("run", model, "a=left", "b=right", "-o", "out")
    assert [np.load(f"out/{name}.npy") for name in "xy"] == [4, 5]
    os.rename("right/y.npy", "right/z.npy")
    assert "'y' has no matching file" in get_error_message("run", model, "a=left", "b=right")


KERNEL = np.linspace(-1, 1, 27, dtype=np.float32).reshape(1, 3, 3, 3)
BATCH_INDEPENDENT_GRAPHS = {
    "convolution": lambda tf, x: tf.nn.relu(tf.nn.conv2d(x, KERNEL, 1, "SAME") + 1),
    "classifier": lambda tf, x: tf.nn.softmax(tf.reduce_mean(x, (1, 2)) @ KERNEL[0, 0]),
    "flatten": lambda tf, x: tf.reshape(x, (tf.shape(x)[0], -1))[:, 1:],
    "instance norm": lambda tf, x: x - tf.reduce_mean(x, (1, 2), keepdims=True),
}
BATCH_DEPENDENT_GRAPHS = {
    "training": lambda tf, x: tf.nn.fused_batch_norm(x, [1.0] * 3, [0.0] * 3, is_training=True)[0],
    "global maximum": lambda tf, x: x / tf.reduce_max(x),
    "reversed": lambda tf, x: x[::-1],
    "cumulative sum": lambda tf, x: tf.cumsum(x),
    "softmax of the batch": lambda tf, x: tf.nn.softmax(x[:, 0, 0, 0]),
    "concatenated along the batch": lambda tf, x: tf.concat([x, -x], 0),
    "tiled": lambda tf, x: tf.tile(x, (2, 1, 1, 1)),
    "divided by the batch size": lambda tf, x: x / tf.cast(tf.shape(x)[0], tf.float32),
    "squeezed": lambda tf, x: tf.squeeze(x),
}


@pytest.mark.parametrize("name", [*BATCH_INDEPENDENT_GRAPHS, *BATCH_DEPENDENT_GRAPHS])
def test_batching_preserves_results(rng, name):
    path = freeze_graph(
        lambda tf: tf.identity(
            (BATCH_INDEPENDENT_GRAPHS | BATCH_DEPENDENT_GRAPHS)[name](
                tf, tf.placeholder(tf.float32, DYNAMIC_IMAGE_SHAPE, "x")
            ),
            "y",
        )
    )
    images = [save_image(f"in/{index}.png", rng)[None] / np.float32(255) for index in range(5)]
    result = run_cli("run", path, "in", "--output", "y", "-o", "out", "--threads", 1)
    assert ("in batches of up to 5" in result.stderr) == (name in BATCH_INDEPENDENT_GRAPHS)
    model = tfparser.load(path, outputs=["y"], backend="numpy")
    for index, image in enumerate(images):
        np.testing.assert_allclose(np.load(f"out/{index}.npy"), model(image), atol=1e-5, strict=True)


def test_static_batch_dimension_disables_batching():
    network = tfparser.parse(save_identity_model((1, 3)))
    assert not can_batch(network, {"x": np.zeros((1, 3), np.float32)}, ["x"])
