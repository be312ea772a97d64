"""Writes image files in forms that Pillow's encoders do not offer."""

import io
import itertools
import struct
import zlib

import numpy as np
from PIL import Image

from tfparser.network.support.arithmetic import ceil_divide

ADAM7_PASSES = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))


def create_image(rng, mode, size=(53, 42)):
    image = Image.fromarray(rng.integers(0, 256, (9, 11, 4), np.uint8)).resize(size)
    return Image.frombytes("CMYK", size, image.tobytes()) if mode == "CMYK" else image.convert(mode)


def save_image(image, file_format, **options):
    with io.BytesIO() as file:
        image.save(file, file_format, **options)
        return file.getvalue()


def encode_segment(marker, body):
    return bytes([0xFF, marker]) + (len(body) + 2).to_bytes(2) + body


def encode_adobe_segment(transform):
    return encode_segment(0xEE, b"Adobe\0\x64\0\0\0\0" + bytes([transform]))


def encode_jpeg(rng, factors, size=(53, 42), metadata=b"", component_ids=b"\1\2\3\4"):
    """A baseline JPEG of random coefficients. `factors` has a byte for each component, such as 0x42 for 4x2."""
    width, height = size
    pairs = [divmod(byte, 16) for byte in factors] if len(factors) > 1 else [(1, 1)]
    mcu_width, mcu_height = 8 * np.max(pairs, axis=0)
    bits, predictions = [], [0] * len(pairs)

    def encode_value(value):
        """Both Huffman tables give each size the 4-bit code of the same value."""
        bit_count = abs(value).bit_length()
        magnitude = value if value > 0 else value + (1 << bit_count) - 1
        return f"{bit_count << bit_count | magnitude:0{4 + bit_count}b}"

    for _ in range(ceil_divide(width, mcu_width) * ceil_divide(height, mcu_height)):
        for index, (horizontal, vertical) in enumerate(pairs):
            for dc_value in rng.integers(-70, 70, horizontal * vertical).tolist():
                ac_values = (rng.integers(1, 9, 9) * rng.choice([-1, 1], 9)).tolist()
                bits += map(encode_value, [dc_value - predictions[index], *ac_values, 0])
                predictions[index] = dc_value
    text = "".join(bits)
    text += "1" * (-len(text) % 8)
    table = bytes([0, 0, 0, 11, *[0] * 12, *range(11)])
    frame = b"".join(bytes([identifier, byte, 0]) for identifier, byte in zip(component_ids, factors))
    scan = b"".join(bytes([identifier, 0]) for identifier in component_ids[: len(factors)])
    parts = [
        b"\xff\xd8" + metadata,
        encode_segment(0xDB, b"\0" + b"\7" * 64),
        encode_segment(0xC0, struct.pack(">BHHB", 8, height, width, len(factors)) + frame),
        encode_segment(0xC4, b"\x00" + table + b"\x10" + table),
        encode_segment(0xDA, bytes([len(factors)]) + scan + b"\0\x3f\0"),
        int(text, 2).to_bytes(len(text) // 8).replace(b"\xff", b"\xff\0") + b"\xff\xd9",
    ]
    return b"".join(parts)


def encode_chunk(name, body, crc_error=0):
    return len(body).to_bytes(4) + name + body + (zlib.crc32(name + body) ^ crc_error).to_bytes(4)


def encode_png(samples, color_type, bit_depth, chunks=b"", is_interlaced=False, missing_row_count=0):
    """A PNG of `samples`, [height, width, samples per pixel], with `chunks` before its two IDAT chunks."""
    rows = []
    for left, top, column_stride, row_stride in ADAM7_PASSES if is_interlaced else [(0, 0, 1, 1)]:
        for row in samples[top::row_stride, left::column_stride]:
            if row.size:
                bits = row.reshape(-1, 1) >> np.arange(bit_depth)[::-1] & 1
                rows.append(b"\0" + np.packbits(bits).tobytes())
    stream = zlib.compress(b"".join(rows[: len(rows) - missing_row_count]))
    header = struct.pack(">IIBBBBB", samples.shape[1], samples.shape[0], bit_depth, color_type, 0, 0, is_interlaced)
    image_data = encode_chunk(b"IDAT", stream[:5]) + encode_chunk(b"IDAT", stream[5:])
    return b"\x89PNG\r\n\x1a\n" + encode_chunk(b"IHDR", header) + chunks + image_data + encode_chunk(b"IEND", b"")


def encode_gif_frame(rng, left, top, width, height):
    """A frame of 8 colors, with a random disposal method, transparent index, interlacing and local palette."""
    control = struct.pack("<BHB", rng.integers(4) << 2 | rng.integers(2), 0, rng.integers(8))
    has_palette, is_interlaced = rng.integers(2, size=2)
    descriptor = struct.pack("<4HB", left, top, width, height, has_palette * 0x82 | is_interlaced * 0x40)
    # A clear code before each index keeps the codes at 4 bits.
    codes = bytes([*(8 | rng.integers(8, size=width * height) << 4), 9])
    sub_blocks = b"".join(bytes([len(block), *block]) for block in itertools.batched(codes, 255, strict=False))
    return b"!\xf9\4" + control + b"\0," + descriptor + rng.bytes(24 * has_palette) + b"\3" + sub_blocks + b"\0"


def encode_gif(rng, rectangles):
    frames = b"".join(encode_gif_frame(rng, *rectangle) for rectangle in rectangles)
    return b"GIF89a" + struct.pack("<HHBBB", 20, 16, 0x82, 3, 0) + rng.bytes(24) + b"!\xfe\2hi\0" + frames + b";"


def encode_bmp(rng, bit_count, width, height):
    palette = rng.bytes(1024 if bit_count == 8 else 0)
    rows = rng.bytes(ceil_divide(width * bit_count, 32) * 4 * abs(height))
    offset = 54 + len(palette)
    header = struct.pack("<I4xIIiiHH24x", offset + len(rows), offset, 40, width, height, 1, bit_count)
    return b"BM" + header + palette + rows
