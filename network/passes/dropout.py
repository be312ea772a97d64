"""Folds the mask of a dropout with rate 0 to a constant. Other rules then eliminate the multiplication by it."""

from ..graph.ir import Slot
from ..layers.math.elementwise import Elementwise
from ..layers.math.random import RandomUniform
from ..layers.tensor.shapes import BroadcastTo
from .matching import match_scalar_operand
from .rewriter import LayerOf, Rewriter, get_producer, rewrites


def _add_all_ones_mask(builder: Rewriter, sample: Slot | None, mask: Slot) -> Slot | None:
    """Return ones of the dtype of `mask` and the shape of `sample`, if a RandomUniform produces `sample`."""
    uniform = sample and get_producer(match_scalar_operand(sample, "add", 0) or sample, RandomUniform)
    return builder.add(BroadcastTo(), builder.constant(1, mask.info.dtype), *uniform.inputs) if uniform else None


@rewrites("floor")
def fold_floor_mask(builder: Rewriter, floor: LayerOf[Elementwise]) -> Slot | None:
    """Fold `floor(1 + uniform)` to 1."""
    return _add_all_ones_mask(builder, match_scalar_operand(floor.inputs[0], "add", 1), floor.output)


@rewrites("greater_equal")
def fold_comparison_mask(builder: Rewriter, comparison: LayerOf[Elementwise]) -> Slot | None:
    """Fold `uniform >= 0` to true."""
    return _add_all_ones_mask(builder, match_scalar_operand(comparison.output, "greater_equal", 0), comparison.output)
