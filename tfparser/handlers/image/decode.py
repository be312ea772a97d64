"""Image decoding and color adjustment."""

from ...importer.registry import handles
from ...network.graph.dtypes import INT32, UINT8, DType, get_compute_dtype
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.common.parameters import check_choice, check_scalar
from ...network.layers.image.color import ColorTransform
from ...network.layers.image.decode import DecodeImage, ExtractJpegShape
from ..composites import reduce
from ..formulas import Term


@handles("RGBToHSV")
def parse_rgb_to_hsv(builder: Builder, images: Slot) -> Slot:
    return builder.add(ColorTransform("to_hsv"), images)


@handles("HSVToRGB")
def parse_hsv_to_rgb(builder: Builder, images: Slot) -> Slot:
    return builder.add(ColorTransform("from_hsv"), images)


@handles("AdjustHue")
def parse_adjust_hue(builder: Builder, images: Slot, delta: Slot) -> Slot:
    return builder.add(ColorTransform("adjust_hue"), images, delta)


@handles("AdjustSaturation")
def parse_adjust_saturation(builder: Builder, images: Slot, scale: Slot) -> Slot:
    return builder.add(ColorTransform("adjust_saturation"), images, scale)


@handles("AdjustContrastv2")
def parse_adjust_contrast_v2(builder: Builder, images: Slot, contrast_factor: Slot) -> Slot:
    check_scalar(contrast_factor.info, "the factor")
    x = Term(builder, images).cast(get_compute_dtype(images.info.dtype))
    mean = reduce(builder, "mean", x.slot, [-3, -2], keep_dims=True)
    return ((x - mean) * contrast_factor + mean).cast(images.info.dtype).slot


@handles("DecodeImage")
def parse_decode_image(
    builder: Builder, contents: Slot, *, channels: int = 0, dtype: DType = UINT8, expand_animations: bool = True
) -> Slot:
    return builder.add(DecodeImage(channels, dtype, "all" if expand_animations else "first"), contents)


@handles("DecodeJpeg", "DecodeAndCropJpeg")
def parse_decode_jpeg(
    builder: Builder,
    contents: Slot,
    crop_window: Slot | None = None,
    *,
    channels: int = 0,
    ratio: int = 1,
    fancy_upscaling: bool = True,
    try_recover_truncated: bool = False,
    acceptable_fraction: float = 1.0,
    dct_method: str = "",
) -> Slot:
    check_choice(dct_method or "INTEGER_FAST", ("INTEGER_FAST", "INTEGER_ACCURATE"), "dct_method")
    descriptor = DecodeImage(
        channels,
        ratio=ratio,
        fast_dct=dct_method != "INTEGER_ACCURATE",
        fancy_upscaling=fancy_upscaling,
        try_recover_truncated=try_recover_truncated,
        acceptable_fraction=acceptable_fraction,
    )
    return builder.add(descriptor, contents) if crop_window is None else builder.add(descriptor, contents, crop_window)


@handles("ExtractJpegShape")
def parse_extract_jpeg_shape(builder: Builder, contents: Slot, *, output_type: DType = INT32) -> Slot:
    return builder.add(ExtractJpegShape(output_type), contents)


@handles("DecodePng")
def parse_decode_png(builder: Builder, contents: Slot, *, channels: int = 0, dtype: DType = UINT8) -> Slot:
    return builder.add(DecodeImage(channels, dtype), contents)


@handles("DecodeBmp")
def parse_decode_bmp(builder: Builder, contents: Slot, *, channels: int = 0) -> Slot:
    return builder.add(DecodeImage(channels), contents)


@handles("DecodeGif")
def parse_decode_gif(builder: Builder, contents: Slot) -> Slot:
    return builder.add(DecodeImage(3, frame_mode="batched"), contents)


@handles("DecodeWebP")
def parse_decode_webp(builder: Builder, contents: Slot, *, channels: int = 0, dtype: DType = UINT8) -> Slot:
    return builder.add(DecodeImage(channels, dtype, frame_mode="batched"), contents)
