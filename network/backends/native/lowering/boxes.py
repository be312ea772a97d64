"""Lowers CropAndResize."""

import numpy as np

from ....graph.dtypes import FLOAT32, INT32
from ....graph.ir import Layer
from ....layers.image.boxes import CropAndResize
from ..codegen.kernels.crop import CropAndResizeKernel
from ..memory.views import View
from ..passes.fusion import FusionGroup
from ..scheduler.base import ParallelRange
from ..scheduler.single_kernel import SingleKernelStep
from .context import LoweringContext
from .registry import has_float_input, lowers


def _has_supported_dtypes(crop: CropAndResize, layer: Layer) -> bool:
    return has_float_input(crop, layer) and layer.inputs[2].info.dtype == INT32


@lowers(CropAndResize, when=_has_supported_dtypes)
def lower_crop_and_resize(context: LoweringContext, crop: CropAndResize, group: FusionGroup) -> View:
    sources = [context.get_view(slot) for slot in group.last.inputs[:3]]
    images, boxes, box_indices = map(context.flatten_view, sources)
    out = context.get_dense_destination(group.last.output)
    (box_count, crop_height, crop_width, channel_count) = group.shape
    vector_width = min(context.machine.lanes, channel_count)
    kernel_call = CropAndResizeKernel(crop.nearest, vector_width).bind(
        images=images,
        boxes=boxes,
        box_indices=box_indices,
        extrapolation_value=View.from_constant(np.array([crop.extrapolation_value], FLOAT32)),
        out=out,
        crop_height=crop_height,
        crop_width=crop_width,
        **dict(zip(("batch_size", "image_height", "image_width", "channel_count"), sources[0].shape)),
    )
    cycles = box_count * crop_height * crop_width * (16 + 4 * channel_count / vector_width)
    context.steps.append(
        SingleKernelStep(out, ParallelRange(kernel_call, box_count * crop_height, cycles), "CropAndResize")
    )
    return out
