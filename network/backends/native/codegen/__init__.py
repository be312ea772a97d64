"""Code generation: emits kernels as LLVM IR, compiles them, and caches their object code."""
