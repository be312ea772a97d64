"""Handlers for quantization, fake quantization and ops on quantized tensors."""
