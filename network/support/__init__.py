"""Utilities that depend on no other part of the package: errors, limits, file access and fork safety."""
