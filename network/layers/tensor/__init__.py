"""Layers that reshape, slice, index, scatter and search tensors."""
