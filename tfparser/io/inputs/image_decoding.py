"""Decodes one frame of an image file at its full bit depth, within `tensor_bytes`."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from ...network.graph.dtypes import FLOAT32, Array
from ...network.support.errors import Error, LimitError, require
from ...network.support.limits import check_limit, get_current_limits
from ..preprocessing import Hints

MAX_16_BIT = 65535
_PILLOW_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
MODE_NAMES = {
    "1": "black and white",
    "L": "grayscale",
    "LA": "grayscale with alpha",
    "P": "palette",
    "I;16": "16-bit grayscale",
}
_PLUGINS = {"PNG": "Png", "JPEG": "Jpeg", "BMP": "Bmp", "GIF": "Gif", "WEBP": "WebP", "TIFF": "Tiff"}
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114])
_OPPOSITE_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_TAGS = ExifTags.Base


class _PixelLimitOverride:
    """Pillow's limit is a global variable: it follows `tensor_bytes` while any thread is inside `activate`."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._active_count = 0
        self._saved_limit: int | None = None

    @contextmanager
    def activate(self) -> Iterator[None]:
        with self._lock:
            if not self._active_count:
                self._saved_limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, get_current_limits().tensor_bytes
            self._active_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._active_count -= 1
                if not self._active_count:
                    Image.MAX_IMAGE_PIXELS = self._saved_limit


_pixel_limit_override = _PixelLimitOverride()


@contextmanager
def guard_pillow() -> Iterator[None]:
    """Replace Pillow's pixel limit with `tensor_bytes`, and its exceptions with Error."""
    try:
        with _pixel_limit_override.activate():
            yield
    except Error, MemoryError:
        raise
    except Image.DecompressionBombError:
        limit = f"tensor_bytes={get_current_limits().tensor_bytes:,}"
        raise LimitError(f"the image exceeds the limit {limit}; raise it with Limits(tensor_bytes=...)") from None
    except Exception as error:  # Pillow's decoders raise many exception types.
        raise Error(f"the image cannot be decoded: {error}") from None


def open_frame(file: BinaryIO, frame_index: int | None) -> Any:
    """Open frame `frame_index` of `file`, or its only frame. No pixels are decoded unless seeking requires it."""
    image = _open_image(file)
    _check_decoded_size(image)
    if frame_index is None:
        frame_count = _count_frames(image)
        require(frame_count == 1, f"it has {frame_count} frames: select one with --frame INDEX, where 0 is the first")
    elif frame_index:
        frame_count = getattr(image, "n_frames", 1)
        require(frame_index < frame_count, f"--frame is {frame_index}, but its last frame is {frame_count - 1}")
        is_blended = image.format == "PNG" and get_bit_depth(image) > 8
        require(not is_blended, "only frame 0 of a 16-bit animated PNG can be read: save the frame as a file")
        image.seek(frame_index)
        _check_decoded_size(image)
    is_signed = image.format == "TIFF" and 2 in image.tag_v2.get(_TAGS.SampleFormat, ())
    if is_signed or image.mode in ("I", "F"):
        raise Error("its pixels are signed or 32-bit numbers of unknown range: save them as a .npy file")
    return image


def _open_image(file: BinaryIO) -> Any:
    """`Image.open` without its size check, which warns before `_check_decoded_size` can raise."""
    file.seek(0)
    prefix = file.read(16)
    file.seek(0)
    for image_format, plugin in _PLUGINS.items():
        import_module(f"PIL.{plugin}ImagePlugin")
        factory, accepts_prefix = Image.OPEN[image_format]
        if accepts_prefix and accepts_prefix(prefix):
            return factory(file, "")
    raise Error(f"it is not an image in one of the formats {', '.join(_PLUGINS)}")


def _check_decoded_size(image: Any) -> None:
    pixel_bytes = len(image.getbands()) * (2 if get_bit_depth(image) > 8 else 1)
    description = f"the image of {image.width}x{image.height} pixels"
    check_limit("tensor_bytes", image.width * image.height * pixel_bytes, description)


def _count_frames(image: Any) -> int:
    """Thumbnails, and the previews and gain maps that cameras append to a JPEG, are not frames."""
    frame_count: int = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    if image.format != "TIFF" or frame_count == 1:
        return frame_count
    thumbnail_count = 0
    for index in range(1, frame_count):
        image.seek(index)
        thumbnail_count += image.tag_v2.get(_TAGS.NewSubfileType, 0) & 1
    image.seek(0)
    return frame_count - thumbnail_count


def get_bit_depth(image: Any) -> int:
    """Return the bits per sample of `image`, which must not be loaded yet, or 8 for any lower depth."""
    if image.format == "TIFF":
        return int(max(8, *image.tag_v2.get(_TAGS.BitsPerSample, (1,))))
    return 16 if image.format == "PNG" and image.tile and ";16" in image.tile[0].args else 8


def decode_8_bit(image: Image.Image, channel_count: int, hints: Hints) -> Image.Image:
    image = _load_oriented(image, hints)
    if image.mode == (mode := _PILLOW_MODES[channel_count]):
        return image
    drops_alpha = image.has_transparency_data and mode != "RGBA"
    hints.append(f"converted to {MODE_NAMES.get(mode, mode)}{', without its alpha' * drops_alpha}")
    if drops_alpha or image.mode == "LAB":
        image = image.convert("RGBA" if drops_alpha else "RGB")
    return image.convert(mode)


def decode_16_bit(image: Any, file: BinaryIO, channel_count: int, hints: Hints) -> Array:
    """Return float32[height, width, `channel_count`] from 0 to 65535. `image` is an unloaded frame of `file`."""
    check_limit("tensor_bytes", 4 * image.width * image.height * channel_count, "the 16-bit image as float32")
    bands, samples = _read_gray(image, hints) if image.mode.startswith("I;16") else _read_color(image, file, hints)
    if bands == "CMYK":
        color, alpha = (MAX_16_BIT - samples[..., :3]) * (1 - samples[..., 3:] / MAX_16_BIT), None
    else:
        color, alpha = samples[..., :3], samples[..., 3:] if bands in ("RGBA", "RGBa") else None
    if alpha is not None and bands == "RGBa":
        color = np.minimum(color * (MAX_16_BIT / np.maximum(alpha, 1)), MAX_16_BIT)
    if bands != (mode := _PILLOW_MODES[channel_count]):
        drops_alpha = alpha is not None and mode != "RGBA"
        hints.append(f"converted to {MODE_NAMES.get(mode, mode)}{', without its alpha' * drops_alpha}")
    if channel_count == 1:
        return color if bands == "L" else np.asarray(color @ _LUMA_WEIGHTS, FLOAT32)[..., None]
    color = np.broadcast_to(color, (*color.shape[:2], 3))
    if channel_count == 3:
        return color
    if alpha is None:
        alpha = (color != image.info.get("transparency", -1)).any(-1, keepdims=True) * np.float32(MAX_16_BIT)
    return np.dstack([color, alpha])


def _read_gray(image: Any, hints: Hints) -> tuple[str, Array]:
    scale = MAX_16_BIT / (2 ** get_bit_depth(image) - 1)
    # Pillow inverts a TIFF whose zero is white only up to 8 bits.
    is_inverted = image.format == "TIFF" and image.tag_v2.get(_TAGS.PhotometricInterpretation) == 0
    samples = np.asarray(_load_oriented(image, hints), FLOAT32)[..., None] * scale
    return "L", MAX_16_BIT - samples if is_inverted else samples


def _read_color(image: Any, file: BinaryIO, hints: Hints) -> tuple[str, Array]:
    """Pillow keeps only the high byte of each sample. Decoding in the opposite byte order gives the low byte."""
    is_planar = image.format == "TIFF" and image.tag_v2.get(_TAGS.PlanarConfiguration) == 2
    require(not is_planar, "a 16-bit TIFF with separate color planes cannot be read: save it interleaved, or as PNG")
    arguments = image.tile[0].args
    bands, _, byte_order = (arguments if isinstance(arguments, str) else arguments[0]).partition(";16")
    if bands == "LA":
        sample_bytes = _read_raw_mode(image, "RGBA", hints)
        return "RGBA", sample_bytes.view(">u2")[..., [0, 0, 0, 1]].astype(FLOAT32)
    # `a` is premultiplied alpha, which Pillow would divide out of each byte separately.
    high_bytes = _read_raw_mode(image, f"{bands.upper()};16{byte_order}", hints)
    low_mode = f"{bands.upper()};16{_OPPOSITE_BYTE_ORDER[byte_order]}"
    low_bytes = _read_raw_mode(open_frame(file, image.tell()), low_mode, [])
    return bands, high_bytes * np.float32(256) + low_bytes


def _read_raw_mode(image: Any, raw_mode: str, hints: Hints) -> Array:
    image.tile = [
        tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
        for tile in image.tile
    ]
    return np.asarray(_load_oriented(image, hints))


def _load_oriented(image: Image.Image, hints: Hints) -> Image.Image:
    bit_depth = get_bit_depth(image)
    image.load()
    mode_name = "grayscale" if image.mode.startswith("I;16") else MODE_NAMES.get(image.mode, image.mode)
    hints.append(f"{image.width}x{image.height} {f'{bit_depth}-bit ' * (bit_depth > 8)}{mode_name} {image.format}")
    if image.getexif().get(_TAGS.Orientation, 1) != 1:
        ImageOps.exif_transpose(image, in_place=True)
        hints.append("EXIF orientation applied")
    return image
