"""Network-to-network rewrites that preserve results. Each module registers the rules of one optimization."""

# The rules for a layer type are tried in registration order, so the order of these imports is their priority.
from . import (  # noqa: I001
    activations,
    fold_scale,
    convolutions,
    dropout,
    algebraic_simplify,
    loops,
    sink_transpose,
    sink_resize,
    sink_reshape,
    hoist_slice,
)
from .rewriter import optimize_network

__all__ = [
    "activations",
    "algebraic_simplify",
    "convolutions",
    "dropout",
    "fold_scale",
    "hoist_slice",
    "loops",
    "optimize_network",
    "sink_reshape",
    "sink_resize",
    "sink_transpose",
]
