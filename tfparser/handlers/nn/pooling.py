"""Pooling."""

import numpy as np

from ...importer.registry import handles
from ...network.graph.dtypes import INT64, DType
from ...network.graph.ir import Slot
from ...network.layers.builder import Builder
from ...network.layers.common.padding import Padding
from ...network.layers.nn.pooling import ArgMaxPool, DynamicMaxPool, MaxUnpool, Pool
from ...network.support.errors import require
from ..composites import gather
from ..data_format import DataFormat, IntList


def _parse_window(
    layout: DataFormat, ksize: IntList, strides: IntList, padding: str, explicit_paddings: IntList = ()
) -> tuple[tuple[int, ...], tuple[int, ...], Padding]:
    spatial_strides, _, spatial_padding = layout.parse_geometry(strides, [1] * layout.rank, padding, explicit_paddings)
    return layout.get_spatial_entries(ksize, "ksize"), spatial_strides, spatial_padding


@handles("MaxPool")
def parse_max_pool(
    builder: Builder,
    x: Slot,
    *,
    ksize: IntList,
    strides: IntList,
    padding: str,
    explicit_paddings: IntList = (),
    data_format: str = "NHWC",
) -> Slot:
    layout = DataFormat(data_format)
    if layout.reorder_entries(ksize, "ksize")[-1] != 1:
        window_slots = builder.constant(np.array(ksize)), builder.constant(np.array(strides))
        return parse_max_pool_v2(builder, x, *window_slots, padding=padding, data_format=data_format)
    pool = Pool("max", *_parse_window(layout, ksize, strides, padding, explicit_paddings))
    return layout.from_channels_last(builder, builder.add(pool, layout.to_channels_last(builder, x)))


@handles("MaxPoolV2")
def parse_max_pool_v2(
    builder: Builder, x: Slot, ksize: Slot, strides: Slot, *, padding: str, data_format: str = "NHWC"
) -> Slot:
    layout = DataFormat(data_format)
    require(padding in ("SAME", "VALID"), f"the padding must be SAME or VALID, not {padding!r}")
    if layout.channels_first:
        ksize, strides = gather(builder, ksize, layout.order), gather(builder, strides, layout.order)
    y = builder.add(DynamicMaxPool(padding == "SAME"), layout.to_channels_last(builder, x), ksize, strides)
    return layout.from_channels_last(builder, y)


@handles("MaxPool3D")
def parse_max_pool3d(
    builder: Builder, x: Slot, *, ksize: IntList, strides: IntList, padding: str, data_format: str = "NDHWC"
) -> Slot:
    return parse_max_pool(builder, x, ksize=ksize, strides=strides, padding=padding, data_format=data_format)


@handles("AvgPool")
def parse_avg_pool(
    builder: Builder, x: Slot, *, ksize: IntList, strides: IntList, padding: str, data_format: str = "NHWC"
) -> Slot:
    layout = DataFormat(data_format)
    pool = Pool("average", *_parse_window(layout, ksize, strides, padding))
    return layout.from_channels_last(builder, builder.add(pool, layout.to_channels_last(builder, x)))


@handles("AvgPool3D")
def parse_avg_pool3d(
    builder: Builder, x: Slot, *, ksize: IntList, strides: IntList, padding: str, data_format: str = "NDHWC"
) -> Slot:
    return parse_avg_pool(builder, x, ksize=ksize, strides=strides, padding=padding, data_format=data_format)


@handles("MaxPoolWithArgmax", outputs=("output", "argmax"))
def parse_max_pool_with_argmax(
    builder: Builder,
    x: Slot,
    *,
    ksize: IntList,
    strides: IntList,
    padding: str,
    Targmax: DType = INT64,
    include_batch_in_index: bool = False,
) -> tuple[Slot, Slot]:
    pool = ArgMaxPool(*_parse_window(DataFormat(), ksize, strides, padding), include_batch_in_index)
    maxima, indices = builder.add_all(pool, x)
    return maxima, builder.cast(indices, Targmax)


@handles("MaxPoolGrad")
def parse_max_pool_grad(
    builder: Builder,
    x: Slot,
    pooled: Slot,
    gradient: Slot,
    *,
    ksize: IntList,
    strides: IntList,
    padding: str,
    explicit_paddings: IntList = (),
    data_format: str = "NHWC",
) -> Slot:
    layout = DataFormat(data_format)
    unpool = MaxUnpool(*_parse_window(layout, ksize, strides, padding, explicit_paddings))
    y = builder.add(unpool, layout.to_channels_last(builder, x), layout.to_channels_last(builder, gradient))
    return layout.from_channels_last(builder, y)
