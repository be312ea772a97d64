"""Handlers that create, reshape, rearrange and index dense, sparse and ragged tensors."""
