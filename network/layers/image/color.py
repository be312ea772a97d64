"""Conversions between RGB and HSV, and adjustments in HSV space. Hue is in [0, 1)."""

from typing import Any

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import Array, get_compute_dtype
from ...graph.ir import Descriptor
from ...graph.tensor_info import TensorInfo
from ...support.errors import require
from ..common.parameters import check_kind, check_min_rank, check_scalar


def _compute_hue_value_chroma(rgb: Array) -> tuple[Any, Any, Any]:
    """Return the hue, the value (the maximum channel) and the chroma (maximum minus minimum) of `rgb`."""
    red, green, blue = np.moveaxis(rgb, -1, 0)
    value = np.maximum(np.maximum(red, green), blue)
    chroma = value - np.minimum(np.minimum(red, green), blue)
    scale = 1 / chroma / 6
    green_or_blue_hue = np.where(green == value, scale * (blue - red) + 2 / 6, scale * (red - green) + 4 / 6)
    hue = np.where(chroma > 0, np.where(red == value, scale * (green - blue), green_or_blue_hue), 0)
    return np.where(hue < 0, hue + 1, hue), value, chroma


def _compose_rgb(hue: Any, value: Any, chroma: Any) -> Any:
    sector = hue * 6
    ramps = np.abs(sector - 3) - 1, 2 - np.abs(sector - 2), 2 - np.abs(sector - 4)
    return np.stack([value - chroma * (1 - np.clip(ramp, 0, 1)) for ramp in ramps], -1)


def _convert_rgb_to_hsv(rgb: Array) -> Any:
    hue, value, chroma = _compute_hue_value_chroma(rgb)
    return np.stack([hue, np.where(value > 0, chroma / value, 0), value], -1)


def _convert_hsv_to_rgb(hsv: Array) -> Any:
    hue, saturation, value = np.moveaxis(hsv, -1, 0)
    return _compose_rgb(hue, value, saturation * value)


def _adjust_hue(rgb: Array, delta: Array) -> Any:
    hue, value, chroma = _compute_hue_value_chroma(rgb)
    return _compose_rgb((hue + delta) % 1, value, chroma)


def _adjust_saturation(rgb: Array, factor: Array) -> Any:
    hue, saturation, value = np.moveaxis(_convert_rgb_to_hsv(rgb), -1, 0)
    return _compose_rgb(hue, value, np.clip(saturation * factor, 0, 1) * value)


_FUNCTIONS: dict[str, tuple[int, Any]] = {
    "to_hsv": (0, _convert_rgb_to_hsv),
    "from_hsv": (0, _convert_hsv_to_rgb),
    "adjust_hue": (1, _adjust_hue),
    "adjust_saturation": (1, _adjust_saturation),
}


@frozen
class ColorTransform(Descriptor):
    """(pixels[..., 3], *parameters). An adjustment takes one scalar parameter, and a conversion none."""

    function: str

    def infer(self, pixels: TensorInfo, *parameters: TensorInfo) -> TensorInfo:
        require(self.function in _FUNCTIONS, f"unknown color function {self.function!r}")
        expected_count = _FUNCTIONS[self.function][0]
        require(len(parameters) == expected_count, f"expected {expected_count} parameters, but got {len(parameters)}")
        check_min_rank(pixels, 1, "the image")
        check_kind(pixels, "f", "the image")
        require(
            pixels.shape is None or pixels.shape[-1] in (3, None), f"the image must have 3 channels, but is {pixels}"
        )
        for parameter in parameters:
            check_scalar(parameter, "the adjustment")
        return pixels

    def evaluate(self, pixels: Array, *parameters: Array) -> Array:
        widened = pixels.astype(get_compute_dtype(pixels.dtype), copy=False)
        return np.asarray(_FUNCTIONS[self.function][1](widened, *parameters), pixels.dtype)
