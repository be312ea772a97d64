"""Decodes BMP files. As in TensorFlow, no palette or channel mask is applied to the stored samples."""

import struct

import numpy as np

from ....graph.dtypes import UINT8, Array
from ....support.arithmetic import ceil_divide
from ....support.errors import require
from . import check_image_size, require_intact

_HEADER = struct.Struct("<10xI4xii2xHI")
_UNCOMPRESSED_METHODS = (0, 3, 6)


def decode_bmp(data: bytes, channels: int = 0) -> Array:
    """Return uint8 [height, width, channels]. `channels=0` keeps the file's channel count."""
    require_intact(len(data) >= _HEADER.size, "the BMP header is truncated")
    offset, width, signed_height, bit_count, compression = _HEADER.unpack_from(data)
    height, stored_channels = abs(signed_height), bit_count // 8
    require(bit_count in (8, 24, 32), f"a BMP must have 8, 24 or 32 bits per pixel, not {bit_count}")
    require(compression in _UNCOMPRESSED_METHODS, f"a BMP must be uncompressed, but has compression={compression}")
    require(channels in (0, 3, 4, stored_channels), f"a {bit_count}-bit BMP cannot be decoded with channels={channels}")
    channels = channels or stored_channels
    check_image_size(width, height, channels)
    row_bytes = ceil_divide(width * stored_channels, 4) * 4
    require_intact(offset + height * row_bytes <= len(data), "the BMP pixel data is truncated")
    rows = np.frombuffer(data, UINT8, height * row_bytes, offset).reshape(height, row_bytes)
    samples = rows[:: -1 if signed_height > 0 else 1, : width * stored_channels].reshape(height, width, -1)
    pixels = np.full((height, width, channels), 255, UINT8)
    pixels[..., :3] = samples[..., 2::-1]
    if channels == stored_channels == 4:
        pixels[..., 3] = samples[..., 3]
    return pixels
