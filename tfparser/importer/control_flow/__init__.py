"""Recovers branches and loops from TensorFlow's control flow ops, and adds them as If, Case and While layers."""
