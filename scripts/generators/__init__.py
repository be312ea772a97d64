"""Generators of models: the benchmark cases and the example denoiser."""
