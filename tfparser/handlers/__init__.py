"""Handlers that convert TensorFlow's ops to layers, with one module for each family of ops."""
