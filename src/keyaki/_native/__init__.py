"""Compilation, threads and vectors: the only package that knows about Numba internals and LLVM."""
