"""Logistic regression that is exact, fast, and says what it found."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from logitkit.errors import FitWarning, InputError
from logitkit.options import Penalty
from logitkit.version import __version__ as __version__

if TYPE_CHECKING:
    from logitkit.api import compare, describe, evaluate, fit, load, path, scan, tabulate
    from logitkit.fitted import Description, Evaluation, Fit, Model

__all__ = [
    "Description", "Evaluation", "Fit", "FitWarning", "InputError", "Model", "Penalty",
    "compare", "describe", "evaluate", "fit", "load", "path", "scan", "tabulate",
]  # fmt: skip


def __getattr__(name: str) -> Any:
    """Load the numerical libraries at first use, so that `--help` need not."""
    if name in ("plots", "sklearn", "textbook"):
        return import_module(f"logitkit.{name}")
    if name not in __all__:
        raise AttributeError(f"module 'logitkit' has no attribute {name!r}")
    return getattr(import_module("logitkit.api"), name)


def __dir__() -> list[str]:
    return [*__all__, "plots", "textbook"]
