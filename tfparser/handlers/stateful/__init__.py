"""Handlers for variables and lookup tables."""
