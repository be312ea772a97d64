"""Handlers for function calls, branches, loops and tensor lists."""
