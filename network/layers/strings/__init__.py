"""Layers on string tensors: text operations, hashing, lookup tables and Example parsing."""
