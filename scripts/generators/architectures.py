"""The zoo's Keras models, and the seeded weights that make them behave like trained ones."""

from collections.abc import Callable
from functools import partial

import keras
import numpy as np
from keras import KerasTensor, Model, applications, layers

VOCABULARY_SIZE = 20_000
SAMPLE_DIMENSION = 128
"""The size of a dynamic dimension in sample inputs."""


def create_application_builder(builder: Callable[..., Model], size: int = 224) -> Callable[[], Model]:
    return partial(builder, weights=None, input_shape=(size, size, 3))


def build_sequential(shape: tuple[int, ...], *blocks: layers.Layer) -> Model:
    x = inputs = keras.Input(shape)
    for block in blocks:
        x = block(x)
    return Model(inputs, x)


def add_batch_norm_relu(layer: layers.Layer) -> Callable[[KerasTensor], KerasTensor]:
    return lambda x: layers.ReLU()(layers.BatchNormalization()(layer(x)))


def create_conv_block(
    channels: int, kernel_size: int | tuple[int, ...] = 3, conv_class: type = layers.Conv2D, **options
) -> Callable:
    return add_batch_norm_relu(conv_class(channels, kernel_size, padding="same", use_bias=False, **options))


def create_classifier(class_count: int) -> layers.Layer:
    return layers.Dense(class_count, activation="softmax")


def build_unet() -> Model:
    x = inputs = keras.Input((256, 256, 3))
    skips = []
    for channels in (32, 64, 128, 256):
        skips.append(create_conv_block(channels)(create_conv_block(channels)(x)))
        x = layers.MaxPool2D()(skips[-1])
    x = create_conv_block(512)(create_conv_block(512)(x))
    for skip in reversed(skips):
        channels = skip.shape[-1]
        x = layers.Concatenate()([layers.Conv2DTranspose(channels, 2, strides=2)(x), skip])
        x = create_conv_block(channels)(create_conv_block(channels)(x))
    return Model(inputs, layers.Conv2D(1, 1, activation="sigmoid")(x))


def build_dcgan() -> Model:
    return build_sequential(
        (100,),
        add_batch_norm_relu(layers.Dense(4 * 4 * 512, use_bias=False)),
        layers.Reshape((4, 4, 512)),
        *(create_conv_block(channels, 4, layers.Conv2DTranspose, strides=2) for channels in (256, 128, 64)),
        layers.Conv2DTranspose(3, 4, strides=2, padding="same", activation="tanh"),
    )


def apply_encoder_block(x: KerasTensor, head_count: int = 6) -> KerasTensor:
    width = x.shape[-1]
    x = layers.LayerNormalization()(x + layers.MultiHeadAttention(head_count, width // head_count)(x, x))
    return layers.LayerNormalization()(x + layers.Dense(width)(layers.Dense(4 * width, activation="gelu")(x)))


def build_transformer() -> Model:
    return build_sequential((128, 384), *[apply_encoder_block] * 6)


def build_vision_transformer() -> Model:
    def add_positions(x: KerasTensor) -> KerasTensor:
        return x + np.random.normal(0, 0.2, (1, *x.shape[1:])).astype(np.float32)

    return build_sequential(
        (224, 224, 3),
        layers.Conv2D(192, 16, strides=16),
        layers.Reshape((196, 192)),
        add_positions,
        *[partial(apply_encoder_block, head_count=3)] * 6,
        layers.GlobalAveragePooling1D(),
        create_classifier(100),
    )


def build_lstm() -> Model:
    return build_sequential((100, 64), layers.LSTM(128), create_classifier(10))


def build_gru() -> Model:
    return build_sequential(
        (60, 40), layers.Bidirectional(layers.GRU(96, return_sequences=True)), layers.GRU(96), create_classifier(12)
    )


def build_lenet() -> Model:
    return build_sequential(
        (28, 28, 1),
        layers.Conv2D(6, 5, padding="same", activation="relu"),
        layers.MaxPool2D(),
        layers.Conv2D(16, 5, activation="relu"),
        layers.MaxPool2D(),
        layers.Flatten(),
        layers.Dense(120, activation="relu"),
        layers.Dense(84, activation="relu"),
        create_classifier(10),
    )


def build_mlp() -> Model:
    return build_sequential(
        (64,), layers.Dense(128, activation="relu"), layers.Dense(128, activation="relu"), layers.Dense(8)
    )


def build_vgg(shape: tuple[int, ...], widths: tuple[int, ...], kernel_size: int, depth: int = 2) -> Model:
    """Return a VGG-like classifier for inputs of `shape`, with `depth` convolutions for each of `widths`."""
    conv_class, pool_class, global_pool_class = (
        getattr(layers, f"{name}{len(shape) - 1}D") for name in ("Conv", "MaxPooling", "GlobalAveragePooling")
    )
    blocks = []
    for channels in widths:
        blocks += [*(create_conv_block(channels, kernel_size, conv_class) for _ in range(depth)), pool_class(2)]
    return build_sequential(shape, *blocks, global_pool_class(), create_classifier(10))


def build_dilated_1d() -> Model:
    def apply_gated_block(x: KerasTensor, rate: int) -> KerasTensor:
        value, gate = (
            layers.Conv1D(48, 2, dilation_rate=rate, padding="causal", activation=activation)(x)
            for activation in ("tanh", "sigmoid")
        )
        return x + layers.Conv1D(48, 1)(value * gate)

    return build_sequential(
        (2048, 1), layers.Conv1D(48, 1), *(partial(apply_gated_block, rate=2**i) for i in range(8)), layers.Conv1D(1, 1)
    )


def build_recommender() -> Model:
    item_ids, dense_features = keras.Input((26,), dtype="int32"), keras.Input((13,))
    x = layers.Concatenate()([layers.Flatten()(layers.Embedding(VOCABULARY_SIZE, 32)(item_ids)), dense_features])
    for width in (512, 256, 64):
        x = layers.Dense(width, activation="relu")(x)
    return Model([item_ids, dense_features], layers.Dense(4, activation="sigmoid")(x))


def build_mixer() -> Model:
    def apply_mlp(x: KerasTensor, hidden_size: int) -> KerasTensor:
        return layers.Dense(x.shape[-1])(layers.Dense(hidden_size, "gelu")(x))

    inputs, transpose_tokens = keras.Input((128, 128, 3)), partial(keras.ops.transpose, axes=(0, 2, 1))
    x = layers.Reshape((64, 192))(layers.Conv2D(192, 16, 16)(inputs))
    for _ in range(4):
        x += transpose_tokens(apply_mlp(transpose_tokens(layers.LayerNormalization()(x)), 128))
        x += apply_mlp(layers.LayerNormalization()(x), 512)
    return Model(inputs, layers.Dense(10)(layers.GlobalAveragePooling1D()(x)))


def build_point_cloud() -> Model:
    blocks = [create_conv_block(channels, 1, layers.Conv1D) for channels in (64, 64, 128, 512)]
    return build_sequential((1024, 3), *blocks, layers.GlobalMaxPool1D(), layers.Dense(40))


def build_separable_1d() -> Model:
    blocks = [create_conv_block(128, kernel_size, layers.SeparableConv1D) for kernel_size in (11, 33, 39, 75)]
    return build_sequential((400, 64), *blocks, layers.Dense(29))


def build_sine_field() -> Model:
    return build_sequential(
        (4096, 2), *[layers.Dense(64, lambda x: keras.ops.sin(8 * x)) for _ in range(3)], layers.Dense(3)
    )


def build_lstm_tagger() -> Model:
    token_ids = keras.Input((None,), dtype="int32")
    x = layers.Bidirectional(layers.LSTM(96, return_sequences=True))(layers.Embedding(VOCABULARY_SIZE, 64)(token_ids))
    return Model(token_ids, create_classifier(17)(x))


def build_tabular_mlp() -> Model:
    return build_sequential((48,), *(layers.Dense(width, "relu") for width in (256, 128, 64)), layers.Dense(3))


def build_dynamic_mobilenet() -> Model:
    """Return MobileNetV2 for images of any size. Keras's own classifier head requires a static size."""
    backbone = applications.MobileNetV2((None, None, 3), include_top=False, weights=None, pooling="avg")
    return Model(backbone.input, create_classifier(1000)(backbone.output))


def get_model_name(builder: Callable[[], Model]) -> str:
    return builder.__name__.removeprefix("build_")


# name -> (model builder, batch size)
MAIN_MODELS = {
    "resnet50": (create_application_builder(applications.ResNet50), 1),
    "mobilenet_v2": (create_application_builder(applications.MobileNetV2), 1),
    "efficientnet_b0": (create_application_builder(applications.EfficientNetB0), 1),
    "inception_v3": (create_application_builder(applications.InceptionV3, 299), 1),
    **{
        get_model_name(builder): (builder, 1)
        for builder in (build_unet, build_dcgan, build_transformer, build_lstm, build_lenet, build_mlp)
    },
}
WIDE_MODELS = {
    "densenet121": (create_application_builder(applications.DenseNet121), 1),
    "xception": (create_application_builder(applications.Xception, 299), 1),
    "mobilenet_v3_small": (create_application_builder(applications.MobileNetV3Small), 1),
    "convnext_tiny": (create_application_builder(applications.ConvNeXtTiny), 1),
    "vgg_small": (partial(build_vgg, (32, 32, 3), (64, 128, 256), 3), 1),
    "conv_1d": (partial(build_vgg, (4096, 2), (32, 64, 128, 128), 7), 1),
    "conv_3d": (partial(build_vgg, (16, 56, 56, 3), (16, 32, 64), 3), 1),
    "odd_channels": (partial(build_vgg, (101, 75, 3), (13, 27, 51, 99), 3), 1),
    **{
        get_model_name(builder): (builder, 1)
        for builder in (build_vision_transformer, build_dilated_1d, build_gru, build_recommender)
    },
    **{
        get_model_name(builder): (builder, 1)
        for builder in (build_mixer, build_point_cloud, build_separable_1d, build_sine_field)
    },
    "mobilenet_v2_batch8": (create_application_builder(applications.MobileNetV2), 8),
    "vgg_small_batch8": (partial(build_vgg, (32, 32, 3), (64, 128, 256), 3), 8),
    **{f"{get_model_name(builder)}_batch8": (builder, 8) for builder in (build_dcgan, build_lstm, build_mlp)},
    **{
        f"{get_model_name(builder)}_batch256": (builder, 256)
        for builder in (build_lenet, build_lstm, build_mlp, build_recommender)
    },
}
# A batch size of None is dynamic.
STREAM_MODELS = {
    "lstm_tagger": (build_lstm_tagger, None),
    "mlp_dynamic": (build_tabular_mlp, None),
    "mobilenet_v2_dynamic": (build_dynamic_mobilenet, None),
}


def get_sample_shape(x: KerasTensor) -> list[int]:
    """Return the shape of one example of input `x`."""
    return [size or SAMPLE_DIMENSION for size in x.shape[1:]]


def generate_inputs(model: Model, batch_size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Return random inputs in the range that `model` expects."""
    expects_pixel_range = any(isinstance(layer, layers.Rescaling) or "prestem" in layer.name for layer in model.layers)
    low, high = (0, 255) if expects_pixel_range else (-1, 1)
    return [
        rng.uniform(
            *((0, VOCABULARY_SIZE) if x.dtype == "int32" else (low, high)), (batch_size, *get_sample_shape(x))
        ).astype(x.dtype)
        for x in model.inputs
    ]


def calibrate_weights(model: Model, rng: np.random.Generator) -> None:
    """Randomize the scales and biases of `model`, so that no runtime can elide them, and fit its batch norms."""
    for layer in model._flatten_layers():
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
        elif isinstance(layer, layers.Dropout):
            layer.rate = 0.0
    for weight in model.trainable_weights:
        if weight.name in ("bias", "beta"):
            weight.assign(weight + rng.normal(0, 0.1, weight.shape).astype(np.float32))
        elif weight.name == "gamma" or "layer_scale" in weight.path:
            weight.assign(rng.uniform(0.5, 1.0, weight.shape))
    is_large = np.prod(get_sample_shape(model.inputs[0])) > 10_000
    model(keras.tree.pack_sequence_as(model.input, generate_inputs(model, 2 if is_large else 32, rng)), training=True)
