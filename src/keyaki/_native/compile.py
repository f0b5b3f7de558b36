"""The decorators that turn Python functions into machine code.

Compiled code cannot allocate: callers own every buffer. That leaves out Numba's reference counting,
which costs an atomic operation wherever an array changes hands.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import register_jitable

from keyaki._native.cache import KernelCache
from keyaki._native.linking import KernelCompiler, PartCompiler

Function = TypeVar("Function", bound=Callable[..., Any])

# No fastmath: results must be the same on any processor and at any thread count.
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. It runs without the GIL and is cached on disk."""
    dispatcher = numba.njit(nogil=True, pipeline_class=KernelCompiler, **_OPTIONS)(function)
    if function.__module__.startswith("keyaki."):  # the cache knows of no other source
        dispatcher._cache = KernelCache(f"{function.__module__}.{function.__name__}")
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Compile a function that kernels call. From Python, call `kernel(function)`."""
    # Unless it is set, a function inherits `forceinline` from its first caller.
    return cast(Function, register_jitable(forceinline=False, pipeline_class=PartCompiler, **_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """Like `inner`, for the body of a hot loop, where a call would cost more than the work."""
    return cast(Function, register_jitable(forceinline=True, pipeline_class=PartCompiler, **_OPTIONS)(function))
