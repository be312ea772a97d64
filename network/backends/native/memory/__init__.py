"""Buffers and views, liveness analysis, arena allocation and weight packing."""
