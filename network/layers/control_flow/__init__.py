"""Layers for branches, loops, tensor lists and run-time assertions."""
