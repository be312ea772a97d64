"""Decodes GIF files.

As in TensorFlow, each frame is drawn over the previous one whatever its disposal method, the background is black, and
the canvas has the greatest width and height of any frame, not those of the logical screen.
"""

import io
import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from ....graph.dtypes import UINT8, Array
from . import DamagedImageError, check_image_size, require_intact

_SCREEN_DESCRIPTOR_END = 13
_IMAGE_DESCRIPTOR = struct.Struct("<4HB")
_EXTENSION, _IMAGE, _GRAPHIC_CONTROL_LABEL = b"!", b",", b"\xf9"
_PALETTE_FLAG, _INTERLACE_FLAG = 0x80, 0x40


class _Frame(NamedTuple):
    left: int
    top: int
    width: int
    height: int
    is_interlaced: bool
    palette: bytes
    transparent_index: int
    """-1 if there is none."""
    code_size: int
    sub_blocks: bytes


def decode_gif(data: bytes, *, first_frame_only: bool = False) -> Array:
    """Return uint8 [frames, height, width, 3]."""
    frames = list(_parse_frames(data))
    require_intact(frames, "the GIF has no complete frame")
    width, height = max(frame.width for frame in frames), max(frame.height for frame in frames)
    frame_count = 1 if first_frame_only else len(frames)
    check_image_size(width, height, 3, frame_count)
    if first_frame_only and (frames[0].width, frames[0].height) != (width, height):
        # TensorFlow stops at a corrupt frame, so later frames determine the canvas size only if they are intact.
        for frame in frames[1:]:
            _decode_indices(frame)
    pixels = np.zeros((frame_count, height, width, 3), UINT8)
    for index, frame in enumerate(frames[:frame_count]):
        if index:
            pixels[index] = pixels[index - 1]
        _draw_frame(frame, pixels[index])
    return pixels


def _decode_indices(frame: _Frame) -> Array:
    require_intact(frame.width and frame.height, "a GIF frame is empty")
    require_intact(frame.code_size <= 8, f"a GIF frame has an LZW code size of {frame.code_size}")
    size, arguments = (frame.width, frame.height), (frame.code_size, frame.is_interlaced, -1)
    try:
        return np.asarray(Image.frombytes("L", size, frame.sub_blocks, "gif", *arguments))
    except ValueError as error:
        raise DamagedImageError(f"a GIF frame is corrupt ({error})") from error


def _draw_frame(frame: _Frame, canvas: Array) -> None:
    region = canvas[frame.top : frame.top + frame.height, frame.left : frame.left + frame.width]
    indices = _decode_indices(frame)[: region.shape[0], : region.shape[1]]
    is_opaque, color_count = indices != frame.transparent_index, len(frame.palette) // 3
    max_index = indices.max(initial=0, where=is_opaque)
    require_intact(max_index < color_count, f"a GIF frame uses index {max_index} of a palette of {color_count} colors")
    colors = np.frombuffer(frame.palette, UINT8, 3 * color_count).reshape(-1, 3)
    np.copyto(region, colors.take(indices, axis=0, mode="clip"), where=is_opaque[..., None])


def _parse_frames(data: bytes) -> Iterator[_Frame]:
    """Stop at the trailer, or at a record that is truncated or of unknown type."""
    require_intact(len(data) >= _SCREEN_DESCRIPTOR_END, "the GIF header is truncated")
    stream = io.BytesIO(data)
    global_palette = _read_palette(stream, flags=stream.read(_SCREEN_DESCRIPTOR_END)[10])
    control = b""
    while (record_type := stream.read(1)) in (_EXTENSION, _IMAGE):
        if record_type == _EXTENSION:
            label, sub_blocks = stream.read(1), _read_sub_blocks(stream)
            if label == _GRAPHIC_CONTROL_LABEL:
                control = control or sub_blocks or b""
            continue
        descriptor = stream.read(_IMAGE_DESCRIPTOR.size)
        if len(descriptor) < _IMAGE_DESCRIPTOR.size:
            return
        left, top, width, height, flags = _IMAGE_DESCRIPTOR.unpack(descriptor)
        palette = _read_palette(stream, flags) or global_palette
        transparent_index = control[4] if len(control) > 4 and control[0] == 4 and control[1] & 1 else -1
        is_interlaced, code_size = bool(flags & _INTERLACE_FLAG), stream.read(1)
        if (sub_blocks := _read_sub_blocks(stream)) is None:
            return
        yield _Frame(left, top, width, height, is_interlaced, palette, transparent_index, code_size[0], sub_blocks)
        control = b""


def _read_palette(stream: io.BytesIO, flags: int) -> bytes:
    return stream.read(6 << (flags & 7)) if flags & _PALETTE_FLAG else b""


def _read_sub_blocks(stream: io.BytesIO) -> bytes | None:
    """Return the sub-blocks, each with its length byte, or None if their terminator is missing."""
    sub_blocks: list[bytes] = []
    while (length := stream.read(1)) not in (b"", b"\0"):
        sub_blocks += length, stream.read(length[0])
    return b"".join(sub_blocks) if length else None
