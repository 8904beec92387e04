"""Compile small loops with numba. Only large problems import this module."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from logitkit import progress

Function = TypeVar("Function", bound=Callable[..., Any])


class _Announcer(event.Listener):  # type: ignore[misc]
    def on_start(self, happening: Any) -> None:
        if happening.data["dispatcher"].py_func.__module__.startswith("logitkit"):
            progress.log.info("Compiling the fast kernels, once for this machine", extra=_NOTICE)

    def on_end(self, happening: Any) -> None:
        return


_NOTICE = {"notice": True}
event.register("numba:compile", _Announcer())


def _compile(function: Function, flags: set[str]) -> Function:
    settings = {"nogil": True, "error_model": "numpy", "fastmath": flags}
    try:
        return cast(Function, numba.njit(cache=True, **settings)(function))
    except RuntimeError:  # nowhere to cache: a read-only install, and no home folder
        return cast(Function, numba.njit(**settings)(function))


@cache
def compiled(function: Function) -> Function:
    """Sums may be reordered into vector lanes, the same way in every run."""
    return _compile(function, {"contract", "reassoc", "nsz"})


def in_order(function: Function) -> Function:
    """For arithmetic whose accuracy depends on the order of its steps."""
    return _compile(function, {"contract"})
