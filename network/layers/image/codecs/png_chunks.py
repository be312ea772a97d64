"""Parses a PNG file's chunks. As in libpng, an invalid ancillary chunk is ignored and an invalid critical one fails."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from . import require_intact

SIGNATURE = b"\x89PNG\r\n\x1a\n"
UNIT_GAMMA = 100_000
"""Gamma values are fixed-point numbers with this denominator."""
_SRGB_GAMMA = 45_455
_SRGB_PROFILE_CRCS = (0x3B8772B9, 0x427EBB21, 0x306FD8AE, 0xBBEF7812, 0x5D5129CE, 0x182EA552, 0xF29E526D)
"""The CRC-32 of each published ICC profile that libpng recognizes as sRGB."""
_MIN_PROFILE_CHUNK_BYTES = 92
_MAX_SRGB_PROFILE_BYTES = 1 << 16
_HEADER = struct.Struct(">IIBBBBB")


class ColorType(IntEnum):
    GRAY = 0
    RGB = 2
    PALETTE = 3
    GRAY_ALPHA = 4
    RGBA = 6


_BIT_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}
_SAMPLE_COUNTS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}


@dataclass
class PngFile:
    """The contents of the chunks that affect pixel values."""

    width: int
    height: int
    bit_depth: int
    color_type: ColorType
    is_interlaced: bool
    palette: bytes = b""
    transparency: bytes = b""
    gamma: int = UNIT_GAMMA
    significant_bits: int = 0
    image_data: list[memoryview] = field(default_factory=list)

    @property
    def sample_count(self) -> int:
        """Samples stored for each pixel."""
        return _SAMPLE_COUNTS[self.color_type]


def parse_png(data: bytes) -> PngFile:
    chunks = _iterate_chunks(data)
    png = _parse_header(*next(chunks))
    color_chunks = []
    for name, body in chunks:
        if name == b"IDAT":
            png.image_data.append(body)
        elif png.image_data:
            continue
        elif name == b"PLTE":
            if png.color_type == ColorType.PALETTE:
                require_intact(len(body) % 3 == 0 and len(body) <= 768, f"the PLTE chunk has {len(body)} bytes")
            png.palette = bytes(body[: 3 << png.bit_depth])
        elif name == b"tRNS" and not png.transparency and _is_valid_transparency(png, len(body)):
            png.transparency = bytes(body)
        elif name == b"sBIT" and not png.palette and len(body) == png.sample_count:
            png.significant_bits = max(body[:3]) if min(body) > 0 and max(body) <= png.bit_depth else 0
        elif name in (b"gAMA", b"sRGB", b"iCCP", b"cHRM") and not png.palette:
            color_chunks.append((name, bytes(body)))
        else:
            require_intact(_is_ancillary(name), f"the PNG has an unexpected critical chunk {name!r}")
    require_intact(png.image_data, "the PNG has no IDAT chunk")
    require_intact(png.palette or png.color_type != ColorType.PALETTE, "the PNG has no PLTE chunk")
    png.gamma = _resolve_gamma(color_chunks)
    return png


def _iterate_chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Yield the name and body of each chunk before IEND, except ancillary chunks with a wrong CRC."""
    view, offset = memoryview(data), len(SIGNATURE)
    while (name := data[offset + 4 : offset + 8]) != b"IEND" or offset == len(SIGNATURE):
        end = offset + 8 + int.from_bytes(view[offset : offset + 4])
        require_intact(end + 4 <= len(data), "the PNG is truncated before its IEND chunk")
        require_intact(name.isalpha(), f"the PNG has an invalid chunk name {name!r}")
        if zlib.crc32(view[offset + 4 : end]) == int.from_bytes(view[end : end + 4]):
            yield name, view[offset + 8 : end]
        else:
            is_optional = _is_ancillary(name) and offset > len(SIGNATURE)
            require_intact(is_optional, f"the PNG's {name.decode()} chunk has a wrong CRC")
        offset = end + 4


def _is_ancillary(name: bytes) -> bool:
    return name[:1].islower()


def _parse_header(name: bytes, body: memoryview) -> PngFile:
    require_intact(name == b"IHDR" and len(body) == _HEADER.size, "the PNG does not start with an IHDR chunk")
    width, height, bit_depth, color_type, compression, filtering, interlacing = _HEADER.unpack(body)
    require_intact(bit_depth in _BIT_DEPTHS.get(color_type, ()), f"PNG color type {color_type} at {bit_depth} bits")
    require_intact(compression == filtering == 0 and interlacing < 2, "the IHDR chunk names an unknown method")
    return PngFile(width, height, bit_depth, ColorType(color_type), bool(interlacing))


def _is_valid_transparency(png: PngFile, byte_count: int) -> bool:
    if png.color_type == ColorType.PALETTE:
        return byte_count <= len(png.palette) // 3
    return png.color_type in (ColorType.GRAY, ColorType.RGB) and byte_count == 2 * png.sample_count


def _resolve_gamma(color_chunks: list[tuple[bytes, bytes]]) -> int:
    """Apply the chunks in order. sRGB overrides a gAMA that disagrees, and an invalid chunk voids the later ones."""
    gamma, is_srgb, has_gamma_chunk = UNIT_GAMMA, False, False
    for name, body in color_chunks:
        if name == b"gAMA" and len(body) == 4:
            value = int.from_bytes(body)
            if has_gamma_chunk or not 16 <= value <= 625_000_000:
                break
            if not is_srgb or abs(gamma / value - 1) <= 0.05:
                gamma, has_gamma_chunk = value, True
        elif name == b"sRGB" and len(body) == 1:
            if is_srgb or body[0] > 3:
                break
            gamma, is_srgb = _SRGB_GAMMA, True
        elif name == b"cHRM" and len(body) == 32:
            if not _are_valid_chromaticities(body):
                break
        elif name == b"iCCP" and len(body) >= _MIN_PROFILE_CHUNK_BYTES:
            profile = _decompress_profile(body)
            if is_srgb or profile[16:20] != b"RGB " or profile[36:40] != b"acsp":
                break
            if zlib.crc32(profile) in _SRGB_PROFILE_CRCS:
                gamma, is_srgb = _SRGB_GAMMA, True
    return gamma


def _are_valid_chromaticities(body: bytes) -> bool:
    """Each (x, y) must be in range, and the white point must lie within the triangle of the primaries."""
    points = list(struct.iter_unpack(">II", body))
    (white_x, white_y), *primaries = points
    vectors = [(x - white_x, y - white_y) for x, y in primaries]
    areas = [x0 * y1 - x1 * y0 for (x0, y0), (x1, y1) in zip(vectors, vectors[1:] + vectors[:1])]
    return all(x + y <= 100_000 for x, y in points) and (min(areas) > 0 or max(areas) < 0)


def _decompress_profile(body: bytes) -> bytes:
    """Return the start of the ICC profile in an iCCP chunk, or nothing if it is corrupt."""
    try:
        return zlib.decompressobj().decompress(body.partition(b"\0")[2][1:], _MAX_SRGB_PROFILE_BYTES)
    except zlib.error:
        return b""
