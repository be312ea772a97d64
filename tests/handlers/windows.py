"""Random sliding windows, and their attributes in TensorFlow's data formats."""

from dataclasses import dataclass

import numpy as np

from tests.reference import choose_one, tf

FLOAT_DTYPES = (np.float32, np.float32, np.float32, np.float64, np.float16, tf.bfloat16.as_numpy_dtype)


@dataclass
class Window:
    input_sizes: list
    kernel_sizes: list
    strides: list
    dilations: list
    padding: str
    explicit_paddings: list

    @staticmethod
    def sample(rng, spatial_rank=2, is_dilated=False, allow_explicit=True):
        kernel_sizes, strides = (rng.integers(1, 4, spatial_rank).tolist() for _ in range(2))
        dilations = rng.integers(1, 4, spatial_rank).tolist() if is_dilated else [1] * spatial_rank
        if spatial_rank == 3:
            # TensorFlow's shape inference confuses the last two dilations.
            dilations[2] = dilations[1]
        input_sizes = [(k - 1) * d + int(rng.integers(1, 8)) for k, d in zip(kernel_sizes, dilations)]
        explicit_paddings = [rng.integers(0, k, 2).tolist() for k in kernel_sizes]
        return Window(
            input_sizes,
            kernel_sizes,
            strides,
            dilations,
            choose_one(rng, "SAME", "VALID", *["EXPLICIT"] * allow_explicit),
            explicit_paddings,
        )

    def build_attributes(self, channels_first=False, **spatial):
        """Return the strides, padding and data_format attributes, and each list in `spatial` expanded to all axes."""
        spatial_labels = "DHW"[-len(self.input_sizes) :]
        attrs = {
            name: expand_to_all_axes(entries, 1, channels_first)
            for name, entries in (spatial | {"strides": self.strides}).items()
        }
        if self.padding == "EXPLICIT":
            attrs["explicit_paddings"] = np.ravel(
                expand_to_all_axes(self.explicit_paddings, [0, 0], channels_first)
            ).tolist()
        return attrs | {"padding": self.padding} | ({"data_format": f"NC{spatial_labels}"} if channels_first else {})


def expand_to_all_axes(spatial, non_spatial_value, channels_first):
    return (
        [non_spatial_value, non_spatial_value, *spatial]
        if channels_first
        else [non_spatial_value, *spatial, non_spatial_value]
    )


def wrap_data_format(function, rank, channels_first, image_indices=(0,)):
    """Wrap `function(channels_first, *inputs)` so that it accepts and returns channels-last images."""

    def build_graph(*inputs):
        if not channels_first:
            return function(False, *inputs)
        inputs = [
            tf.transpose(x, [0, rank - 1, *range(1, rank - 1)]) if i in image_indices else x
            for i, x in enumerate(inputs)
        ]
        return tf.transpose(function(True, *inputs), [0, *range(2, rank), 1])

    return build_graph
