"""Long-running checks of correctness and memory use: fuzzing, random graphs, buffer bounds and leaks."""
