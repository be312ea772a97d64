"""Parses the segments of a JPEG file as libjpeg does."""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass

from ....support.arithmetic import ceil_divide
from ....support.errors import require
from . import DamagedImageError, require_intact

START_OF_IMAGE, END_OF_IMAGE = b"\xff\xd8", b"\xff\xd9"
_END_OF_IMAGE_MARKER, _START_OF_SCAN, _JFIF, _ADOBE, _COMMENT = 0xD9, 0xDA, 0xE0, 0xEE, 0xFE
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_DCT_FRAME_MARKERS = (0xC0, 0xC1, 0xC2, 0xC9, 0xCA)
_PROGRESSIVE_FRAME_MARKERS = (0xC2, 0xCA)
_SEGMENT_MARKER = re.compile(rb"\xff[^\x00\x01\xd0-\xd7\xff]")
"""Searching for it skips entropy-coded data, stray bytes, padding, and the markers that have no segment."""
_SMOOTHED_COEFFICIENT_COUNT = 9
_FRAME_HEADER = struct.Struct(">BHHB")
_NO_TRANSFORM_SEGMENT = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


@dataclass(frozen=True)
class JpegHeader:
    width: int
    height: int
    sampling_factors: tuple[tuple[int, int], ...]
    """Vertical and horizontal, for each component."""
    is_progressive: bool
    is_ycc: bool
    """Whether the first three components are YCbCr, not RGB or CMY."""
    has_adobe_marker: bool

    @property
    def component_count(self) -> int:
        return len(self.sampling_factors)

    @property
    def max_sampling_factors(self) -> tuple[int, int]:
        vertical, horizontal = zip(*self.sampling_factors)
        return max(vertical), max(horizontal)

    def compute_scaled_shape(self, ratio: int) -> tuple[int, int]:
        return ceil_divide(self.height, ratio), ceil_divide(self.width, ratio)


def parse_jpeg_header(data: bytes) -> JpegHeader:
    require(data.startswith(START_OF_IMAGE), f"this is not a JPEG file: it starts with {data[:12]!r}")
    frame_marker, frame, has_jfif_marker, adobe_transform = 0, b"", False, None
    for marker, start, end in _iterate_header_segments(data):
        body = data[start + 4 : end]
        if marker in _FRAME_MARKERS:
            require_intact(not frame, "the JPEG has two frame headers")
            frame_marker, frame = marker, body
        elif marker == _JFIF and body.startswith(b"JFIF\0") and len(body) >= 14:
            has_jfif_marker = True
        elif marker == _ADOBE and body.startswith(b"Adobe") and len(body) >= 12:
            adobe_transform = body[11]
    require_intact(len(frame) > _FRAME_HEADER.size, "the JPEG has no frame header")
    precision, height, width, component_count = _FRAME_HEADER.unpack_from(frame)
    require(frame_marker in _DCT_FRAME_MARKERS, "a lossless or hierarchical JPEG is not supported")
    require(precision == 8, f"a JPEG must have 8 bits per sample, not {precision}")
    components = frame[_FRAME_HEADER.size :]
    require_intact(len(components) == 3 * component_count, "the JPEG frame header has the wrong length")
    require_intact(width and height, f"its size is {width}x{height} pixels")
    factors = tuple((byte & 15, byte >> 4) for byte in components[1::3])
    require_intact(all(1 <= factor <= 4 for pair in factors for factor in pair), f"its sampling factors are {factors}")
    if component_count == 3 and has_jfif_marker:
        is_ycc = True
    elif adobe_transform is not None:
        is_ycc = component_count > 1 and adobe_transform != 0
    else:
        is_ycc = component_count == 3 and components[::3] != b"RGB"
    is_progressive = frame_marker in _PROGRESSIVE_FRAME_MARKERS
    return JpegHeader(width, height, factors, is_progressive, is_ycc, adobe_transform is not None)


def rewrite_header(data: bytes, width: int) -> bytes:
    """Return the file with this `width`, without metadata or stray bytes, and marked as needing no color conversion."""
    parts = [START_OF_IMAGE, _NO_TRANSFORM_SEGMENT]
    for marker, start, end in _iterate_header_segments(data):
        if marker in _FRAME_MARKERS:
            parts += data[start : start + 7], width.to_bytes(2), data[start + 9 : end]
        elif marker == _START_OF_SCAN:
            parts.append(data[start:])
        elif not _JFIF <= marker <= _COMMENT:
            parts.append(data[start:end])
    return b"".join(parts)


def has_end_marker(data: bytes) -> bool:
    return any(marker == _END_OF_IMAGE_MARKER for marker, _, _ in _iterate_segments(data))


def needs_block_smoothing(data: bytes, header: JpegHeader) -> bool:
    """Return whether the scans omit bits of the lowest AC coefficients, which libjpeg then estimates."""
    if not header.is_progressive:
        return False
    is_exact: dict[tuple[int, int], bool] = {}
    for marker, start, end in _iterate_segments(data):
        if marker == _START_OF_SCAN and end - start >= 10:
            first_index, last_index, bit_positions = data[end - 3 : end]
            indices = range(max(first_index, 1), min(last_index, _SMOOTHED_COEFFICIENT_COUNT) + 1)
            is_exact |= {(data[start + 5], index): bit_positions & 15 == 0 for index in indices}
    return sum(is_exact.values()) < _SMOOTHED_COEFFICIENT_COUNT * header.component_count


def _iterate_header_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    for segment in _iterate_segments(data):
        yield segment
        if segment[0] == _START_OF_SCAN:
            return
    raise DamagedImageError("the JPEG ends before its first scan")


def _iterate_segments(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the marker, start offset and end offset of each complete segment, up to the end-of-image marker."""
    end = len(START_OF_IMAGE)
    while match := _SEGMENT_MARKER.search(data, end):
        start, marker = match.start(), match[0][1]
        if marker == _END_OF_IMAGE_MARKER:
            yield marker, start, match.end()
            return
        end = start + 2 + max(int.from_bytes(data[start + 2 : start + 4]), 2)
        if end <= len(data):
            yield marker, start, end
