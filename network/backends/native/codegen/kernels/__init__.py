"""Kernels: immutable descriptions of native functions, which emit their own LLVM IR.

A kernel is specialized on its fields. Sizes and strides are run-time arguments, so a new image size compiles nothing.
"""
