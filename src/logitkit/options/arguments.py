"""The arguments that the public functions which fit a model have in common.

In Python, an option that names a column also takes the column's values. These classes say so to
type checkers. See `signatures.py` for how they are used.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from numpy.typing import ArrayLike

from logitkit.options.parts import TermOptions
from logitkit.options.sampling import DesignOptions, WeightOptions

Column = str | ArrayLike | None  # a column's name, or its values


@dataclass(frozen=True)
class DataArguments(WeightOptions, TermOptions):
    """The rows, the formula, and the options that make terms and weights of the columns."""

    data: Any
    formula: Column = None  # or the target's values, as in fit(X, y)
    _: KW_ONLY
    y: Column = None
    offset: Column = None  # type: ignore[assignment]
    frequency_weights: Column = None  # type: ignore[assignment]
    sampling_weights: Column = None  # type: ignore[assignment]
    trials: Column = None  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class DesignArguments(DesignOptions):
    """The options that say which rows are not independent."""

    cluster: Column = None  # type: ignore[assignment]
    survey_strata: Column = None  # type: ignore[assignment]
