"""Integer arithmetic on sizes."""


def ceil_divide(dividend: int, divisor: int) -> int:
    """Return `dividend / divisor`, rounded toward positive infinity."""
    return -(-dividend // divisor)
