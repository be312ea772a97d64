"""Read-only analyses of a network: flags, determinism, precision requirements and batch independence."""
