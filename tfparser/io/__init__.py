"""Converts users' files (images, audio, CSV, arrays) to input tensors, and writes results to files."""
