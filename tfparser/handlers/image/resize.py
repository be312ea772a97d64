"""Image resizing."""

from functools import partial

from ...importer.registry import handles
from ...network.graph.dtypes import FLOAT32
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.image.resize import Alignment, Method, Resize
from ...network.support.errors import require


def parse_resize(
    method: Method,
    builder: Builder,
    images: Slot,
    size: Slot,
    *,
    align_corners: bool = False,
    half_pixel_centers: bool = False,
) -> Slot:
    require(not (align_corners and half_pixel_centers), "align_corners and half_pixel_centers cannot both be set")
    alignment: Alignment = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    if method != "nearest":
        images = builder.cast(images, FLOAT32)
    return builder.add(Resize(method, alignment), images, size)


handles("ResizeNearestNeighbor")(partial(parse_resize, "nearest"))
handles("ResizeBilinear")(partial(parse_resize, "bilinear"))
handles("ResizeBicubic")(partial(parse_resize, "bicubic"))


@handles("ResizeArea")
def parse_resize_area(builder: Builder, images: Slot, size: Slot, *, align_corners: bool = False) -> Slot:
    return parse_resize("area", builder, images, size, align_corners=align_corners)
