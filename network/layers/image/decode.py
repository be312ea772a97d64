"""Layers that decode image files. Each decoder is imported on first use, to keep Pillow out of a plain load."""

import re
from typing import Literal

import numpy as np

from ...frozen import frozen
from ...graph.dtypes import FLOAT32, INT32, UINT8, Array, DType
from ...graph.ir import Descriptor
from ...graph.tensor_info import TensorInfo, are_shapes_compatible
from ...support.errors import Error, require
from ..common.parameters import check_kind, check_scalar
from .codecs import check_image_size

_UINT16 = np.dtype(np.uint16)
_SIGNATURES = re.compile(
    rb"(?P<JPEG>\xff\xd8\xff)|(?P<PNG>\x89PNG\r\n\x1a\n)|(?P<GIF>GIF8)|(?P<BMP>BM)|(?P<WebP>RIFF....WEBP)", re.DOTALL
)


@frozen
class DecodeImage(Descriptor):
    """A file's bytes -> [height, width, channels] or [frames, height, width, channels].

    A second input, [y, x, height, width], is a window to crop from a JPEG.
    """

    channels: int
    """0 for as many as the file has."""
    dtype: DType = UINT8
    frame_mode: Literal["single", "first", "all", "batched"] = "single"
    """Which frames of a GIF or WebP to return.

    "single" requires one frame and "first" takes the first; neither has a frame axis. "all" and "batched" return every
    frame. For other formats, "all" has no frame axis and "batched" has one of size 1.
    """
    ratio: int = 1
    fast_dct: bool = True
    fancy_upscaling: bool = True
    try_recover_truncated: bool = False
    acceptable_fraction: float = 1.0
    """This field and the four before it apply only to JPEG; see `JpegOptions`."""

    def infer(self, contents: TensorInfo, crop_window: TensorInfo | None = None) -> TensorInfo:
        _check_contents(contents)
        require(0 <= self.channels <= 4, f"channels must be from 0 to 4, not {self.channels}")
        require(self.ratio in (1, 2, 4, 8), f"the ratio must be 1, 2, 4 or 8, not {self.ratio}")
        require(self.dtype in (UINT8, _UINT16, FLOAT32), f"images decode to uint8, uint16 or float32, not {self.dtype}")
        if crop_window is not None:
            check_kind(crop_window, "i", "crop_window")
            require(
                are_shapes_compatible(crop_window.shape, (4,)),
                f"crop_window must have shape [4], not {crop_window.shape}",
            )
        shape = (None, None, self.channels or None)
        return TensorInfo({"all": None, "batched": (None, *shape)}.get(self.frame_mode, shape), self.dtype)

    def evaluate(self, contents: Array, crop_window: Array | None = None) -> Array:
        data = contents.item()
        if not (signature := _SIGNATURES.match(data)):
            raise Error(f"this is not a JPEG, PNG, GIF, BMP or WebP file: it starts with {data[:12]!r}")
        file_format = signature.lastgroup
        require(crop_window is None or file_format == "JPEG", f"crop_window needs a JPEG file, not a {file_format}")
        if file_format in ("GIF", "WebP"):
            frames = self._decode_frames(data, file_format)
            return self._convert_dtype(frames if self.frame_mode in ("all", "batched") else frames[0])
        pixels = self._convert_dtype(self._decode_still_image(data, file_format, crop_window))
        return pixels[None] if self.frame_mode == "batched" else pixels

    def _decode_still_image(self, data: bytes, file_format: str | None, crop_window: Array | None) -> Array:
        if file_format == "PNG":
            from .codecs.png import decode_png

            return decode_png(data, self.channels, 8 if self.dtype == UINT8 else 16)
        if file_format == "BMP":
            from .codecs.bmp import decode_bmp

            return decode_bmp(data, self.channels)
        from .codecs.jpeg import CropWindow, JpegOptions, decode_jpeg

        options = JpegOptions(
            self.ratio, self.fast_dct, self.fancy_upscaling, self.try_recover_truncated, self.acceptable_fraction
        )
        window = None if crop_window is None else CropWindow(*crop_window.tolist())
        return decode_jpeg(data, self.channels, options, window)

    def _decode_frames(self, data: bytes, file_format: str) -> Array:
        if file_format == "WebP":
            from .codecs.webp import decode_webp

            require(self.frame_mode != "single", "a WebP file needs the DecodeImage or DecodeWebP op")
            require(self.dtype == UINT8, f"a WebP decodes to uint8, not {self.dtype}")
            return decode_webp(data, self.channels, first_frame_only=self.frame_mode == "first")
        from .codecs.gif import decode_gif

        require(self.channels in (0, 3), f"a GIF decodes to 3 channels, not {self.channels}")
        frames = decode_gif(data, first_frame_only=self.frame_mode == "first")
        require(
            len(frames) == 1 or self.frame_mode != "single", f"the GIF has {len(frames)} frames, but the op expects 1"
        )
        return frames

    def _convert_dtype(self, pixels: Array) -> Array:
        if pixels.dtype == self.dtype:
            return pixels
        height, width, channels = pixels.shape[-3:]
        check_image_size(width, height, channels * self.dtype.itemsize, len(pixels) if pixels.ndim == 4 else 1)
        if self.dtype == FLOAT32:
            return np.asarray(pixels * np.float32(1 / np.iinfo(pixels.dtype).max))
        return pixels.astype(_UINT16) << 8


@frozen
class ExtractJpegShape(Descriptor):
    """A JPEG file's bytes -> its height, width and component count."""

    dtype: DType = INT32

    def infer(self, contents: TensorInfo) -> TensorInfo:
        _check_contents(contents)
        require(self.dtype.kind == "i", f"output_type must be int32 or int64, not {self.dtype}")
        return TensorInfo((3,), self.dtype)

    def evaluate(self, contents: Array) -> Array:
        from .codecs.jpeg_header import parse_jpeg_header

        header = parse_jpeg_header(contents.item())
        return np.array([header.height, header.width, header.component_count], self.dtype)


def _check_contents(contents: TensorInfo) -> None:
    check_scalar(contents, "the file's contents")
    check_kind(contents, "O", "the file's contents")
