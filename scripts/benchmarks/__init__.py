"""Benchmarks: each module is a command that measures tfparser, most of them against other runtimes."""
