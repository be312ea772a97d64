"""Runs libjpeg through Pillow's incremental decoder, which tolerates warnings and suspends when its input ends."""

import numpy as np
from PIL import Image

from ....graph.dtypes import Array
from . import DamagedImageError, require_intact
from .jpeg_header import END_OF_IMAGE, JpegHeader

_MAX_RECOVERY_BYTES = 1 << 25
"""Bounds the total input of a recovery, which does not terminate on every file."""


class StreamDecoder:
    """Decodes components without color conversion.

    Pillow has one switch: `is_draft` selects the fast DCT with replicated chroma, and its absence the accurate DCT with
    interpolated chroma. Rows that have not been decoded hold `fill_value`.
    """

    def __init__(
        self, header: JpegHeader, ratio: int, *, is_draft: bool, luma_only: bool = False, fill_value: int = 0
    ) -> None:
        stored_mode = {1: "L", 3: "YCbCr" if header.is_ycc else "RGB", 4: "CMYK"}[header.component_count]
        mode = "L" if luma_only else stored_mode
        height, width = header.compute_scaled_shape(ratio)
        self._image = Image.new(mode, (width, height), (fill_value,) * Image.getmodebands(mode))
        self._decoder = Image._getdecoder(mode, "jpeg", (mode, stored_mode), (ratio, is_draft))
        self._decoder.setimage(self._image.im, (0, 0, width, height))
        self.is_finished = False

    def feed(self, data: bytes) -> bytes:
        """Decode as much of `data` as possible, and return the rest, with which the next call must start."""
        consumed_count, error_code = self._decoder.decode(data)
        require_intact(error_code >= 0, "libjpeg cannot decode the JPEG data")
        self.is_finished = consumed_count < 0
        return b"" if self.is_finished else data[consumed_count:]

    def get_samples(self) -> Array:
        return np.asarray(self._image).reshape(self._image.height, self._image.width, -1)


def count_decodable_rows(data: bytes, header: JpegHeader, ratio: int, *, is_interpolated: bool, luma_only: bool) -> int:
    """Return how many rows libjpeg outputs before it reaches the end of `data`.

    TensorFlow keeps those rows only if `data` ends within an MCU.
    """
    columns = []
    for fill_value in (0, 255):
        decoder = StreamDecoder(header, ratio, is_draft=not is_interpolated, luma_only=luma_only, fill_value=fill_value)
        uncommitted = decoder.feed(data)
        require_intact(uncommitted or decoder.is_finished, "the JPEG is truncated after a complete MCU")
        columns.append(decoder.get_samples()[:, 0, 0])
        if decoder.is_finished:
            return len(columns[0])
    return int(np.count_nonzero(columns[0] == columns[1]))


def extend_truncated_stream(data: bytes, header: JpegHeader) -> bytes:
    """Return `data` followed by the bytes that TensorFlow's `try_recover_truncated` supplies to libjpeg.

    Whenever the input runs out, TensorFlow supplies again the bytes that libjpeg has read but not committed, which are
    those of the current MCU. Once there are none, it supplies an end-of-image marker.
    """
    decoder = StreamDecoder(header, 8, is_draft=True)
    uncommitted = pending = decoder.feed(data)
    extension, index, total_bytes = bytearray(), 0, 0
    while uncommitted and not decoder.is_finished:
        index %= len(uncommitted)
        extension.append(uncommitted[index])
        supplied = pending + extension[-1:]
        pending, index = decoder.feed(supplied), index + 1
        if len(pending) < len(supplied):
            uncommitted, index = pending + uncommitted[index:], len(pending)
        if (total_bytes := total_bytes + len(supplied) + 256) > _MAX_RECOVERY_BYTES:
            raise DamagedImageError("the JPEG is truncated, and try_recover_truncated cannot recover it")
    return data + extension + END_OF_IMAGE
