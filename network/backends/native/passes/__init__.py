"""Graph passes of the native backend: partitioning, decomposition, fusion and ordering."""
