"""Arithmetic layers: elementwise functions, reductions, linear algebra, quantization and random numbers."""
