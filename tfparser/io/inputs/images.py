"""Converts between image files and tensors."""

from typing import BinaryIO

import numpy as np
from PIL import Image, ImageOps

from ...network.graph.dtypes import FLOAT32, Array, DType, get_dtype_kind
from ...network.graph.tensor_info import format_shape
from ...network.support.errors import Error, require
from ...network.support.limits import check_limit
from ..image_layouts import ImageLayout, list_image_layouts
from ..preprocessing import Hints, Preprocessing, format_numbers
from .image_decoding import MAX_16_BIT, MODE_NAMES, decode_8_bit, decode_16_bit, get_bit_depth, guard_pillow, open_frame

_BGR_ORDER = {3: [2, 1, 0], 4: [2, 1, 0, 3]}


def read_image(file: BinaryIO, layout: ImageLayout, dtype: DType, preprocessing: Preprocessing, hints: Hints) -> Array:
    with guard_pillow():
        image = open_frame(file, preprocessing.frame)
        _check_tensor_size(preprocessing.size or image.size, layout, dtype, preprocessing)
        if get_bit_depth(image) > 8:
            max_value = MAX_16_BIT
            pixels = decode_16_bit(image, file, layout.channel_count, hints)
            pixels = _resize_planes(pixels, layout, preprocessing, hints)
        else:
            max_value = 255
            image = _resize_image(decode_8_bit(image, layout.channel_count, hints), layout, preprocessing, hints)
            pixels = np.asarray(image).reshape(image.height, image.width, -1)
    if preprocessing.bgr and layout.channel_count > 1:
        pixels = pixels[..., _BGR_ORDER[layout.channel_count]]
        hints.append("converted to BGR")
    if "CH" in layout.axes:
        hints.append("channels first")
    return layout.to_tensor(_scale_pixels(pixels, max_value, dtype, preprocessing, hints))


def _check_tensor_size(size: tuple[int, int], layout: ImageLayout, dtype: DType, preprocessing: Preprocessing) -> None:
    """`size` applies where `layout` has dynamic dimensions. Values are scaled in floating point."""
    width, height = layout.width or size[0], layout.height or size[1]
    item_size = 1 if _is_unscaled(dtype, preprocessing) else max(dtype.itemsize, FLOAT32.itemsize)
    byte_count = width * height * layout.channel_count * item_size
    check_limit("tensor_bytes", byte_count, f"the tensor of {width}x{height} pixels")


def _is_unscaled(dtype: DType, preprocessing: Preprocessing) -> bool:
    return dtype == np.uint8 and not (preprocessing.range or preprocessing.mean or preprocessing.std)


def _resize_planes(pixels: Array, layout: ImageLayout, preprocessing: Preprocessing, hints: Hints) -> Array:
    """Pillow resizes float32 only one channel at a time. Like its RGBA, colors are weighted by alpha."""
    height, width, channel_count = pixels.shape
    if _get_target_size((width, height), layout, preprocessing) == (width, height):
        return pixels
    if channel_count == 4:
        pixels[..., :3] *= pixels[..., 3:]
    planes = (Image.fromarray(pixels[..., index]) for index in range(channel_count))
    resized = [
        _resize_image(plane, layout, preprocessing, [] if index else hints) for index, plane in enumerate(planes)
    ]
    pixels = np.dstack([np.asarray(plane) for plane in resized])
    if channel_count == 4:
        np.divide(pixels[..., :3], pixels[..., 3:], out=pixels[..., :3], where=pixels[..., 3:] > 0)
    return np.asarray(pixels.clip(0, MAX_16_BIT))


def _get_target_size(image_size: tuple[int, int], layout: ImageLayout, preprocessing: Preprocessing) -> tuple[int, int]:
    width, height = preprocessing.size or image_size
    size = (layout.width or width, layout.height or height)
    if preprocessing.size and size != preprocessing.size:
        raise Error(f"--size is {width}x{height}, but the model takes images of {size[0]}x{size[1]}")
    return size


def _resize_image(image: Image.Image, layout: ImageLayout, preprocessing: Preprocessing, hints: Hints) -> Image.Image:
    size = _get_target_size(image.size, layout, preprocessing)
    if size == image.size:
        return image
    action = {"stretch": "resized", "crop": "resized and cropped", "pad": "resized and padded"}[preprocessing.fit]
    hints.append(f"{action} to {size[0]}x{size[1]}")
    if preprocessing.fit == "stretch":
        return image.resize(size, Image.Resampling.BILINEAR)
    return (ImageOps.fit if preprocessing.fit == "crop" else ImageOps.pad)(image, size, Image.Resampling.BILINEAR)


def _get_default_max_value(dtype: DType) -> int:
    return MAX_16_BIT if dtype == np.uint16 else 255 if dtype.kind in "iu" else 1


def _scale_pixels(pixels: Array, max_value: int, dtype: DType, preprocessing: Preprocessing, hints: Hints) -> Array:
    """Map `pixels` from 0..`max_value` to the input's range, then apply `--mean` and `--std`."""
    is_float = get_dtype_kind(dtype) in "fc"
    low, high = preprocessing.range or (0, _get_default_max_value(dtype))
    range_hint = " (the default; other models expect --range 0,255 or --range -1,1)"
    hints.append(f"values {low:g}..{high:g}{range_hint if is_float and not preprocessing.range else ''}")
    if pixels.dtype == np.uint8 and _is_unscaled(dtype, preprocessing):
        return pixels
    values: Array = np.divide(pixels, max_value / (high - low), dtype=np.float64 if dtype == np.float64 else FLOAT32)
    if low:
        values += low
    normalization_steps = (("mean", preprocessing.mean, np.subtract), ("std", preprocessing.std, np.divide))
    for option, operands, operation in normalization_steps:
        if operands:
            channel_count = pixels.shape[-1]
            require(
                len(operands) in (1, channel_count),
                f"--{option} has {len(operands)} values for {channel_count} channels",
            )
            # Broadcast over whole rows, because numpy is slow when the innermost axis has size 3.
            rows = values.reshape(len(values), -1)
            values = operation(rows, np.resize(np.array(operands, values.dtype), rows.shape[1])).reshape(values.shape)
            hints.append(f"{'minus' if option == 'mean' else 'divided by'} {format_numbers(operands)}")
    return values if is_float else np.rint(values)


def write_image(
    file: BinaryIO, tensor: Array, suffix: str, value_range: tuple[float, float] | None, bgr: bool, hints: Hints
) -> None:
    layouts = list_image_layouts(tensor.shape) if tensor.size and get_dtype_kind(tensor.dtype) in "biuf" else []
    if not layouts:
        raise Error(
            f"a tensor of shape {format_shape(tensor.shape)} is not one image of 1, 3 or 4 channels: write a .npy file"
        )
    image_format, channel_count = Image.registered_extensions()[suffix], layouts[0].channel_count
    pixels = layouts[0].to_pixels(tensor)
    # Pillow writes 16 bits per sample only for one channel.
    if not (tensor.dtype == np.uint16 and channel_count == 1 and image_format in ("PNG", "TIFF") and not value_range):
        pixels = _to_uint8(pixels, value_range, hints)
    if bgr and channel_count > 1:
        pixels = pixels[..., _BGR_ORDER[channel_count]]
    image = Image.fromarray(pixels[..., 0] if channel_count == 1 else pixels)
    hints.insert(0, f"{image.width}x{image.height} {MODE_NAMES.get(image.mode, image.mode)}")
    require(channel_count < 4 or image_format != "JPEG", "a JPEG file cannot hold an alpha channel: write a .png file")
    try:
        image.save(file, image_format, **({"quality": 95} if image_format in ("JPEG", "WEBP") else {}))
    except ValueError as error:
        raise Error(f"the image cannot be written as {image_format}: {error}") from None


def _to_uint8(pixels: Array, value_range: tuple[float, float] | None, hints: Hints) -> Array:
    low, high = value_range or (0, _get_default_max_value(pixels.dtype))
    values = pixels.astype(FLOAT32)
    require(not np.isnan(values).any(), "the result holds NaN, which an image cannot represent: write a .npy file")
    hints.append(f"black to white is {low:g}..{high:g}")
    quantized = np.rint((values - low) * (255 / (high - low)))
    if clipped_percentage := 100 * np.mean((quantized < 0) | (quantized > 255)):
        actual_range = f"{values.min():.3g}..{values.max():.3g}"
        hints.append(
            f"{clipped_percentage:.3g}% of the values were clipped: they span {actual_range} (see --output-range)"
        )
    return np.asarray(quantized.clip(0, 255), np.uint8)
