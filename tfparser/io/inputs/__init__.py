"""Binds command-line arguments to a model's inputs, and reads each file format into a tensor."""
