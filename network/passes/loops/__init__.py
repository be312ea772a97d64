"""Loop optimizations: trip count analysis, conversion of While to Scan, and hoisting out of the loop body."""

from . import while_to_scan

__all__ = ["while_to_scan"]
