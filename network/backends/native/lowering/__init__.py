"""Lowers fusion groups to steps on views. Importing this package registers the rules of its modules."""

from . import (
    assertion,
    attention,
    audio,
    boxes,
    convolution,
    elementwise,
    gather,
    iota,
    layout,
    quantization,
    resize,
    scan,
    top_k,
    windows,
)

__all__ = [
    "assertion",
    "attention",
    "audio",
    "boxes",
    "convolution",
    "elementwise",
    "gather",
    "iota",
    "layout",
    "quantization",
    "resize",
    "scan",
    "top_k",
    "windows",
]
