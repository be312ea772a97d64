"""The CPU that code is generated for."""

from functools import cache

import llvmlite.binding as llvm

from ...frozen import frozen


@frozen
class Target:
    """The cache sizes are the capacities that a working set may use. They are tuned on Zen 3, and not detected."""

    triple: str
    cpu: str
    features: str
    lanes: int
    """The number of float32 elements in a vector register."""
    vector_register_count: int
    """The number of vector registers."""
    l1_cache_bytes: int = 24 << 10
    l2_cache_bytes: int = 480 << 10
    l3_cache_bytes: int = 8 << 20

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @staticmethod
    def from_features(triple: str, cpu: str, features: str) -> Target:
        enabled = features.split(",")
        lanes = 16 if "+avx512f" in enabled else 8 if "+avx" in enabled else 4
        return Target(triple, cpu, features, lanes, 16 if triple.startswith("x86_64") and lanes < 16 else 32)


@cache
def get_host_target() -> Target:
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot query features on some systems. The CPU name then implies them.
        features = ""
    return Target.from_features(llvm.get_process_triple(), llvm.get_host_cpu_name(), features)
