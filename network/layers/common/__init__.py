"""Helpers that layers share: parameter checks, padding and window geometry. This package defines no layers."""
