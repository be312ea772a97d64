import struct
import zlib

import numpy as np
import pytest

from tests.network.codecs.comparison import DTYPES, assert_both_refuse, assert_same_pixels
from tests.network.codecs.encoders import encode_chunk, encode_png

SAMPLE_COUNTS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
BIT_DEPTHS = {0: (1, 2, 4, 8, 16), 2: (8, 16), 3: (1, 2, 4, 8), 4: (8, 16), 6: (8, 16)}


def assert_same_in_each_form(data):
    for channels in (0, 1, 3, 4):
        for dtype in DTYPES:
            assert_same_pixels("DecodeImage", data, channels=channels, dtype=dtype)


def encode_gamma(value):
    return encode_chunk(b"gAMA", value.to_bytes(4))


@pytest.mark.parametrize(("color_type", "bit_depth"), [(key, depth) for key in BIT_DEPTHS for depth in BIT_DEPTHS[key]])
def test_color_types_with_transparency_and_interlacing(rng, color_type, bit_depth):
    samples = rng.integers(0, 2**bit_depth, (11, 13, SAMPLE_COUNTS[color_type]))
    palette, transparency = b"", samples[0, 0].astype(">u2").tobytes()
    if color_type == 3:
        palette, transparency = encode_chunk(b"PLTE", rng.bytes(3 << bit_depth)), rng.bytes(2**bit_depth - 1)
    for is_interlaced in (False, True):
        for chunks in (palette, palette + encode_chunk(b"tRNS", transparency)):
            assert_same_in_each_form(encode_png(samples, color_type, bit_depth, chunks, is_interlaced))


SRGB = encode_chunk(b"sRGB", b"\0")
CHROMATICITIES = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
ANCILLARY_CHUNKS = {
    "gamma": encode_gamma(45455),
    "gamma_near_one": encode_gamma(96000),
    "gamma_with_significant_inverse": encode_gamma(95100),
    "gamma_of_zero": encode_gamma(0),
    "gamma_with_wrong_crc": encode_chunk(b"gAMA", (45455).to_bytes(4), crc_error=1),
    "srgb_before_gamma": SRGB + encode_gamma(220000),
    "srgb_after_gamma": encode_gamma(220000) + SRGB,
    "significant_bits": encode_chunk(b"sBIT", b"\7\10\5") + SRGB,
    "chromaticities": encode_chunk(b"cHRM", CHROMATICITIES) + SRGB,
    "invalid_chromaticities": encode_chunk(b"cHRM", bytes(32)) + SRGB,
    "short_profile": encode_chunk(b"iCCP", b"name\0\0broken") + SRGB,
    "invalid_profile": encode_chunk(b"iCCP", b"name\0\0" + zlib.compress(bytes(range(200)))) + SRGB,
    "text_with_wrong_crc": encode_chunk(b"tEXt", b"key\0value", crc_error=1),
    "large_text": encode_chunk(b"zTXt", b"key\0\0" + zlib.compress(b"x" * 3_000_000)),
    "short_physical_size": encode_chunk(b"pHYs", b"\0"),
    "short_transparency": encode_chunk(b"tRNS", b"\0\0"),
    "animation_control": encode_chunk(b"acTL", bytes(8)),
}


@pytest.mark.parametrize("name", ANCILLARY_CHUNKS)
@pytest.mark.parametrize("bit_depth", [8, 16])
def test_ancillary_chunks(rng, name, bit_depth):
    samples = rng.integers(0, 2**bit_depth, (20, 30, 3))
    samples[:5] = samples[:5, :, :1]
    assert_same_in_each_form(encode_png(samples, 2, bit_depth, ANCILLARY_CHUNKS[name]))


def test_index_past_the_palette_is_black(rng):
    assert_same_in_each_form(encode_png(rng.integers(0, 4, (5, 6, 1)), 3, 8, encode_chunk(b"PLTE", rng.bytes(6))))


def test_black_last_row_is_not_taken_for_a_missing_one():
    assert_same_pixels("DecodePng", encode_png(np.zeros((5, 6, 3), int), 2, 8))


def test_invalid_critical_chunks_are_refused(rng):
    samples = rng.integers(1, 256, (9, 9, 1))
    data = encode_png(samples, 0, 8)
    for damaged, message in [
        (data[:-12], "truncated"),
        (data[:-13] + bytes([data[-13] ^ 1]) + data[-12:], "IDAT chunk has a wrong CRC"),
        (encode_png(samples, 0, 8, missing_row_count=1), "damaged"),
        (encode_png(samples, 0, 8, is_interlaced=True, missing_row_count=1), "damaged"),
        (encode_png(samples, 0, 8, encode_chunk(b"CgBI", bytes(4))), "critical chunk"),
        (encode_png(samples, 3, 8), "no PLTE"),
    ]:
        assert_both_refuse("DecodePng", damaged, match=message)
