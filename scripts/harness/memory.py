"""This process's memory use in bytes, from Linux's /proc."""

import re
from pathlib import Path


def read_resident_memory() -> int:
    return _read_status_field("VmRSS")


def read_peak_memory() -> int:
    """Return the peak resident size. `getrusage` would include the parent process's peak."""
    return _read_status_field("VmHWM")


def _read_status_field(name: str) -> int:
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
