"""Neural network layers: convolution, pooling, softmax and CTC decoding."""
