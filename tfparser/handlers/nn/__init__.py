"""Handlers for neural network ops: convolution, pooling, normalization, activations and recurrent cells."""
