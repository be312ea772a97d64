"""One module for each subcommand.

A command imports numpy and the library when it runs, not at module level, so that `--help` starts fast.
"""
