"""Runs networks: the Model API, feed conversion, specialization to input shapes, and variable state."""
