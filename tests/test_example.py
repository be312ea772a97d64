"""The example in models/ denoises its sample image, as TensorFlow does."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import tfparser
from tests.reference import BACKENDS, assert_close, run_tensorflow, tf

MODELS = Path(__file__).parents[1] / "models"
DENOISER = MODELS / "denoiser.pb"


def read_image(name):
    with Image.open(MODELS / name) as image:
        return np.asarray(image, np.float32)[None] / 255


def compute_psnr(image, original):
    return -10 * np.log10(np.mean((image - original) ** 2))


def test_example_is_small_and_its_inputs_and_outputs_are_detected():
    model = tfparser.load(DENOISER, backend="numpy")
    assert DENOISER.stat().st_size < 500_000
    assert [info.shape for info in model.inputs.values()] == [(None, None, None, 3)]
    assert len(model.outputs) == 1


@pytest.mark.parametrize("backend", BACKENDS)
def test_example_removes_noise(backend):
    noisy, original = read_image("noisy.png"), read_image("original.png")
    clean = tfparser.load(DENOISER, backend=backend)(noisy)
    assert compute_psnr(clean, original) > compute_psnr(noisy, original) + 12


@pytest.mark.parametrize("backend", BACKENDS)
def test_one_model_matches_tensorflow_at_every_size(backend):
    graph_def = tf.compat.v1.GraphDef.FromString(DENOISER.read_bytes())
    model, noisy = tfparser.load(DENOISER, backend=backend), read_image("noisy.png")
    for batch, height, width in [(1, 192, 256), (2, 37, 50), (1, 6, 3), (1, 1, 1)]:
        images = noisy.reshape(batch, -1, 256, 3)[:, :height, :width]
        (expected,) = run_tensorflow(graph_def, {"noisy:0": images}, ["clean:0"])
        assert_close(model(images), expected)
