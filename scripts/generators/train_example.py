"""Train the example denoiser on synthetic images, and write it to models/ with a sample image."""

import argparse
from collections.abc import Callable
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf
from PIL import Image, ImageDraw

from scripts import PROJECT_ROOT

# name -> (kernel size, input channels, output channels)
LAYER_SHAPES = {
    "encode1": (3, 3, 16),
    "down1": (3, 16, 32),
    "encode2": (3, 32, 32),
    "down2": (3, 32, 48),
    "middle": (3, 48, 48),
    "up2": (4, 48, 32),
    "decode2": (3, 32, 32),
    "up1": (4, 32, 16),
    "decode1": (3, 16, 16),
    "noise": (3, 16, 3),
}
PATCH_SIZE, BATCH_SIZE = 40, 16
NOISE_LEVELS = (0.02, 0.16)
SAMPLE_NOISE_LEVEL = 0.1

Weights = dict[str, tuple[tf.Tensor, tf.Tensor]]


def generate_image(rng: np.random.Generator, width: int, height: int, shape_count: int) -> np.ndarray:
    """Return `shape_count` circles, polygons and lines with gradient fills, in 0..1, antialiased by supersampling."""
    size = (2 * width, 2 * height)

    def generate_gradient() -> Image.Image:
        colors = rng.uniform(20, 235, 3) + rng.normal(0, 25, (3, 3, 3))
        return Image.fromarray(colors.clip(0, 255).astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)

    image = generate_gradient()
    for _ in range(shape_count):
        mask = Image.new("L", size)
        draw, center, radius = ImageDraw.Draw(mask), rng.uniform(0, size), rng.uniform(8, 90)
        corners = [tuple(center + rng.normal(0, radius, 2)) for _ in range(3)]
        match rng.integers(4):
            case 0:
                draw.circle(tuple(center), radius, fill=255)
            case 1:
                draw.regular_polygon((*center, radius), 4, rotation=rng.uniform(0, 90), fill=255)
            case 2:
                draw.polygon(corners, fill=255)
            case _:
                draw.line(corners, fill=255, width=int(rng.integers(2, 9)))
        image.paste(generate_gradient(), mask=mask)
    return np.asarray(image.reduce(2), np.float32) / 255


def add_noise(rng: np.random.Generator, clean: np.ndarray, level: float | np.ndarray) -> np.ndarray:
    return (clean + level * rng.standard_normal(clean.shape)).clip(0, 1).astype(np.float32)


def initialize_weights(rng: np.random.Generator) -> Weights:
    weights = {}
    for name, (kernel_size, input_channels, output_channels) in LAYER_SHAPES.items():
        channels = (output_channels, input_channels) if name.startswith("up") else (input_channels, output_channels)
        scale = 0.01 if name == "noise" else (1.5 / (kernel_size * kernel_size * input_channels)) ** 0.5
        kernel = rng.normal(0, scale, (kernel_size, kernel_size, *channels))
        weights[name] = (tf.Variable(kernel, dtype=tf.float32), tf.Variable(tf.zeros(output_channels)))
    return weights


def estimate_noise(image: tf.Tensor, weights: Weights) -> tf.Tensor:
    """Apply a three-level U-Net to `image`, which may have any size."""

    def apply_convolution(name: str, x: tf.Tensor, stride: int = 1, activation: Callable = tf.nn.relu) -> tf.Tensor:
        kernel, bias = weights[name]
        with tf.name_scope(name):
            # SAME would shift a strided window by a pixel between odd and even sizes.
            x, padding = (tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]]), "VALID") if stride > 1 else (x, "SAME")
            return activation(tf.nn.bias_add(tf.nn.conv2d(x, kernel, stride, padding), bias))

    def upsample_and_add(name: str, x: tf.Tensor, skip: tf.Tensor) -> tf.Tensor:
        kernel, bias = weights[name]
        with tf.name_scope(name):
            size = tf.shape(skip)
            output_shape = tf.stack([size[0], size[1], size[2], skip.shape[3]])
            return tf.nn.relu(tf.nn.bias_add(tf.nn.conv2d_transpose(x, kernel, output_shape, 2), bias)) + skip

    full = apply_convolution("encode1", image - 0.5)
    half = apply_convolution("encode2", apply_convolution("down1", full, 2))
    quarter = apply_convolution("middle", apply_convolution("down2", half, 2))
    half = apply_convolution("decode2", upsample_and_add("up2", quarter, half))
    full = apply_convolution("decode1", upsample_and_add("up1", half, full))
    return apply_convolution("noise", full, activation=tf.identity)


def train_weights(rng: np.random.Generator, step_count: int) -> Weights:
    images = np.stack([generate_image(rng, 160, 160, int(rng.integers(5, 30))) for _ in range(200)])
    weights = initialize_weights(rng)
    variables = tf.nest.flatten(weights)
    optimizer = keras.optimizers.Adam(keras.optimizers.schedules.CosineDecay(2e-3, step_count), global_clipnorm=1.0)

    @tf.function
    def run_training_step(noisy: tf.Tensor, clean: tf.Tensor) -> tf.Tensor:
        with tf.GradientTape() as tape:
            error = noisy - estimate_noise(noisy, weights) - clean
            loss = tf.reduce_mean(tf.sqrt(tf.square(error) + 1e-4))
        optimizer.apply(tape.gradient(loss, variables), variables)
        return loss

    for step_index in range(step_count):
        patch_origins = rng.integers(0, (len(images), 160 - PATCH_SIZE, 160 - PATCH_SIZE), (BATCH_SIZE, 3))
        clean = np.stack([images[n, y : y + PATCH_SIZE, x : x + PATCH_SIZE] for n, y, x in patch_origins])
        clean = clean[..., rng.permutation(3)]
        loss = run_training_step(add_noise(rng, clean, rng.uniform(*NOISE_LEVELS, (BATCH_SIZE, 1, 1, 1))), clean)
        if step_index % 250 == 0:
            print(f"step {step_index}: loss {loss:.4f}", flush=True)
    return weights


def freeze_graph(trained: Weights) -> bytes:
    """Return a GraphDef that averages the estimates for the image and its transpose, whose errors partly cancel."""
    values = {name: (kernel.numpy(), bias.numpy()) for name, (kernel, bias) in trained.items()}
    with tf.Graph().as_default() as graph:
        noisy = tf.compat.v1.placeholder(tf.float32, (None, None, None, 3), name="noisy")
        weights = {
            name: (tf.constant(kernel, name=f"weights/{name}/kernel"), tf.constant(bias, name=f"weights/{name}/bias"))
            for name, (kernel, bias) in values.items()
        }
        with tf.name_scope("upright"):
            direct_estimate = estimate_noise(noisy, weights)
        with tf.name_scope("swapped"):
            transposed_estimate = tf.transpose(estimate_noise(tf.transpose(noisy, (0, 2, 1, 3)), weights), (0, 2, 1, 3))
        noise = tf.reduce_mean(tf.stack([direct_estimate, transposed_estimate]), axis=0)
        tf.maximum(tf.minimum(noisy - noise, 1.0), 0.0, name="clean")
    return graph.as_graph_def().SerializeToString()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=PROJECT_ROOT / "models")
    parser.add_argument("--steps", type=int, default=5000)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)

    sample_rng = np.random.default_rng(7)
    original = generate_image(sample_rng, 256, 192, 36)
    for name, image in {"original": original, "noisy": add_noise(sample_rng, original, SAMPLE_NOISE_LEVEL)}.items():
        Image.fromarray(np.round(image * 255).astype(np.uint8)).save(options.output / f"{name}.png", optimize=True)
    (options.output / "denoiser.pb").write_bytes(freeze_graph(train_weights(np.random.default_rng(0), options.steps)))


if __name__ == "__main__":
    main()
