"""Handlers for elementwise arithmetic, reductions, linear algebra and random numbers."""
