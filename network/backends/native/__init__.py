"""The native backend, which emits LLVM IR for the expensive layers and runs a whole partition in one native call.

`compiler` is the entry point. `passes` partition, decompose and fuse a network; `lowering` converts it to the steps of
`scheduler`, which bind the kernels of `codegen` to the views of `memory`; and `runtime` links and executes the steps.
"""
