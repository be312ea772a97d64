"""Counts the CPUs that this process may use, given its affinity mask and cgroup quotas."""

import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MAX_THREAD_COUNT = 256

_PROCESS_DIRECTORY = Path("/proc/self")
_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}
"""By file system type, the files that together hold a cgroup's quota and period."""


def count_usable_cpus() -> int:
    cpu_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, math.ceil(min([cpu_count, *_read_quotas()])))


def _read_quotas() -> Iterator[float]:
    """Yield the CPU quotas, in CPUs, of this process's cgroup and its ancestors, in cgroup v1 and v2."""
    cgroups = _read_cgroup_paths()
    for file_system, root, mount_point in _read_cpu_mounts():
        cgroup = cgroups.get(file_system, root)
        # A container may mount its own cgroup under another path than the one that the process is listed in.
        relative_path = cgroup.relative_to(root) if cgroup.is_relative_to(root) else PurePosixPath()
        for path in (relative_path, *relative_path.parents):
            contents = [_read_text(mount_point / path / name) for name in _QUOTA_FILES[file_system]]
            match " ".join(contents).split():
                case [quota, period] if quota.isdigit():
                    yield int(quota) / int(period)


def _read_cgroup_paths() -> dict[str, PurePosixPath]:
    """Return the process's cgroup for the CPU controller, by file system type."""
    paths = {}
    for controllers, path in re.findall(r"(?m)^\d+:([^:]*):(.*)$", _read_text(_PROCESS_DIRECTORY / "cgroup")):
        if not controllers or "cpu" in controllers.split(","):
            paths["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    return paths


def _read_cpu_mounts() -> Iterator[tuple[str, PurePosixPath, Path]]:
    """Yield the file system type, root cgroup and mount point of each hierarchy that may have the CPU controller."""
    for line in _read_text(_PROCESS_DIRECTORY / "mountinfo").split("\n"):
        match line.split(" "):
            case [_, _, _, root, mount_point, *_, "-", file_system, _, options] if file_system == "cgroup2" or (
                file_system == "cgroup" and "cpu" in options.split(",")
            ):
                yield file_system, PurePosixPath(_unescape_path(root)), Path(_unescape_path(mount_point))


def _unescape_path(path: str) -> str:
    """Decode the octal escapes that mountinfo uses for whitespace and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda escape: chr(int(escape[1], 8)), path)


def _read_text(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes())
    except OSError:
        return ""
