"""Lowers Gather."""

import math

from ....graph.dtypes import INT32, INT64
from ....graph.ir import Layer
from ....layers.tensor.indexing import Gather
from ..memory.views import View
from ..passes.fusion import FusionGroup
from ..scheduler.gather import GatherStep
from .context import LoweringContext
from .registry import has_float_input, lowers


def _is_unbatched(gather: Gather, layer: Layer) -> bool:
    indices = layer.inputs[1].info
    return has_float_input(gather, layer) and not gather.batch_dims and indices.dtype in (INT32, INT64)


@lowers(Gather, when=_is_unbatched)
def lower_gather(context: LoweringContext, gather: Gather, group: FusionGroup) -> View:
    x, indices = map(context.get_view, group.last.inputs)
    axis = gather.axis % len(x.shape)
    outer_size, inner_size = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    shape = (outer_size, indices.size, 1, inner_size)
    out = context.get_destination(group.last.output).reshape(shape)
    out = out if out and out.has_dense_channels else View.allocate(shape)
    indices = context.flatten_view(indices).insert_axis(1)
    context.steps.append(GatherStep(out, context.reshape_view(x, (outer_size, x.shape[axis], 1, inner_size)), indices))
    return context.reshape_view(out, group.shape)
