"""Compile small loops with numba. Only large problems import this module."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from inspect import signature
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache

from logitkit import progress
from logitkit.engine.linalg.csr import Csr

Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's cache, changed so that a full disk or a damaged cache file cannot stop a fit."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached kernel, or None to have it compiled. A damaged cache is emptied."""
        try:
            kernel = super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            kernel = None
            with suppress(OSError):
                self.flush()
        if kernel is None:
            progress.notice("Compiling the fast kernels, once for this machine")
        return kernel

    def save_overload(self, signature: Any, kernel: Any) -> None:
        """Save the kernel if that is possible."""
        with suppress(Exception):  # saving reads the index again, which may be damaged too
            super().save_overload(signature, kernel)


def _compile(function: Function, flags: set[str]) -> Function:
    """Return the function as a cached kernel that releases the GIL, with LLVM's fast-math `flags`.

    "contract" allows fused multiply-adds, "reassoc" reordering, and "nsz" ignoring the sign of 0.
    None of them assumes that values are finite, so NaN and infinity still propagate.
    """
    kernel = numba.njit(nogil=True, error_model="numpy", fastmath=flags)(function)
    with suppress(RuntimeError):  # nowhere to cache: a read-only install, and no home folder
        kernel._cache = _Cache(function)
    return cast(Function, kernel)


@cache
def compile_vectorised(function: Function) -> Function:
    """Return the function compiled so that its sums may be reordered for vectorisation.

    The order is the same in every run.
    """
    return _compile(function, {"contract", "reassoc", "nsz"})


def compile_in_order(function: Function) -> Function:
    """Return the function compiled without reordering, where accuracy depends on the order."""
    return _compile(function, {"contract"})


def compile_inline(function: Function) -> Function:
    """Return the function compiled so that it is inlined into each kernel that calls it."""
    return cast(Function, numba.njit(inline="always")(function))


def guard_kernel(writes: str, requires: Callable[..., object]) -> Callable[[Function], Function]:
    """Return a decorator that checks the arguments of a kernel that is called from Python.

    Compiled code checks no bounds. `writes` names the output arguments, separated by spaces. They
    must already be contiguous; any other array is made contiguous. `requires` takes the arguments,
    and returns whether their shapes and types are those that the kernel assumes.
    """

    def guard(kernel: Function) -> Function:
        is_output = [name in writes.split() for name in signature(kernel).parameters]

        @wraps(kernel, updated=())
        def call(*arguments: Any) -> Any:
            packed = [_pack(*pair) for pair in zip(arguments, is_output, strict=True)]
            if not requires(*packed):
                raise ValueError(f"The arrays given to {kernel.__name__} do not fit one another.")
            return kernel(*packed)

        return cast(Function, call)

    return guard


def _pack(argument: Any, is_output: bool) -> Any:
    """Return an array as contiguous, aligned and native numbers, and anything else as it is.

    An output is never copied, because the kernel would then write to the copy.
    """
    if type(argument) is Csr:
        return Csr._make(_pack(each, is_output) for each in argument)
    if not isinstance(argument, np.ndarray):
        return argument
    flags = argument.flags
    is_packed = flags.c_contiguous and flags.aligned and argument.dtype.isnative
    if is_output and not (is_packed and flags.writeable):
        raise ValueError("A kernel's output must be contiguous, aligned and writeable.")
    if is_packed:
        return argument
    return np.array(argument, argument.dtype.newbyteorder("="), order="C")
