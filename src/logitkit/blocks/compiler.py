"""Compile small loops with numba. Only large problems import this module."""

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache

from logitkit import progress

Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's own would let a full disk, or a file that one left empty, stop the fit."""

    def load_overload(self, signature: Any, context: Any) -> Any:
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
        with suppress(Exception):  # it reads the index again
            super().save_overload(signature, kernel)


def _compile(function: Function, flags: set[str]) -> Function:
    kernel = numba.njit(nogil=True, error_model="numpy", fastmath=flags)(function)
    with suppress(RuntimeError):  # nowhere to cache: a read-only install, and no home folder
        kernel._cache = _Cache(function)
    return cast(Function, kernel)


@cache
def compiled(function: Function) -> Function:
    """Sums may be reordered into vector lanes, the same way in every run."""
    return _compile(function, {"contract", "reassoc", "nsz"})


def in_order(function: Function) -> Function:
    """For arithmetic whose accuracy depends on the order of its steps."""
    return _compile(function, {"contract"})


def inlined(function: Function) -> Function:
    """For a part of several kernels, which is compiled within each."""
    return cast(Function, numba.njit(inline="always")(function))
