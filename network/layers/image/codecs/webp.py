"""Decodes WebP files, still or animated."""

import numpy as np
from PIL import _webp

from ....graph.dtypes import UINT8, Array
from ....support.errors import require
from . import DamagedImageError, check_image_size

_ANIMATION_FLAG = 0x02


def decode_webp(data: bytes, channels: int = 0, *, first_frame_only: bool = False) -> Array:
    """Return uint8 [frames, height, width, channels]. A file has 4 channels if it has alpha or animation, else 3."""
    check_image_size(*_parse_canvas_size(data), 4)
    try:
        decoder = _webp.WebPAnimDecoder(data)
        (width, height), _, _, frame_count, mode = decoder.get_info()
        is_animated = data[12:16] == b"VP8X" and data[20] & _ANIMATION_FLAG
        stored_channels = 4 if is_animated or mode == "RGBA" else 3
        require(channels in (0, stored_channels), f"channels={channels}, but the WebP has {stored_channels} channels")
        frame_count = 1 if first_frame_only else frame_count
        check_image_size(width, height, stored_channels, frame_count)
        frames = np.empty((frame_count, height, width, stored_channels), UINT8)
        for frame in frames:
            frame[...] = np.frombuffer(decoder.get_next()[0], UINT8).reshape(height, width, 4)[..., :stored_channels]
    except (OSError, EOFError) as error:
        raise DamagedImageError(f"the WebP data is truncated or corrupt ({error})") from error
    return frames


def _parse_canvas_size(data: bytes) -> tuple[int, int]:
    """Return the width and height, which the decoder tells only after it has allocated its canvas."""

    def read_field(offset: int, shift: int, bit_count: int) -> int:
        return int.from_bytes(data[offset : offset + 4], "little") >> shift & (1 << bit_count) - 1

    match data[12:16]:
        case b"VP8 ":
            return read_field(26, 0, 14), read_field(28, 0, 14)
        case b"VP8L":
            return read_field(21, 0, 14) + 1, read_field(21, 14, 14) + 1
        case b"VP8X":
            return read_field(24, 0, 24) + 1, read_field(27, 0, 24) + 1
    raise DamagedImageError(f"the first WebP chunk is {data[12:16]!r}, not VP8, VP8L or VP8X")
