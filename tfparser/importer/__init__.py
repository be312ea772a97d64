"""Converts a TensorFlow graph to a network: selects its endpoints, recovers its control flow, and dispatches each
node to the handler of its op. The handlers import this package; it loads them only by name.
"""
