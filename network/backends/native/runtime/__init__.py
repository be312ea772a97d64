"""Linking of steps into dispatch tables, and their execution on the thread pool."""
