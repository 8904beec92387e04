"""Build an estimator's `fit_`, the whole logitkit fit.

This module imports the rest of logitkit, so it is itself imported only when `fit_` is needed.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from msgspec import structs

from logitkit import pipeline
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.newton import Effort
from logitkit.engine.optimize.path import Shrunk
from logitkit.features import catalogue
from logitkit.files import identify_inputs
from logitkit.fitted import Fit
from logitkit.model.formula.outcome import LabelType
from logitkit.model.formula.variables import NEVER
from logitkit.options.values import clean_name
from logitkit.sklearn import messages
from logitkit.sklearn.solving import Features
from logitkit.tables.io.cells import format_level
from logitkit.tables.types import ColumnType

# The column type and the label type of a target, by the kind of its NumPy dtype. Others are text.
_TYPES_BY_DTYPE_KIND: dict[str, tuple[Any, LabelType]] = {
    "b": ("boolean", "boolean"),
    "i": ("code", "integer"),
    "u": ("code", "integer"),
    "f": ("code", "float"),
}
# A feature cannot go by these names: no name at all, the target's and the weights'.
_RESERVED_NAMES = {"", "y", "frequency_weights"}


@messages.drop_option_advice
def analyse(
    X: Any,
    codes: Array,
    weights: Array | None,
    names: list[str],
    keywords: dict[str, Any],
    effort: Effort,
    solved: Shrunk | None,
) -> Fit:
    """Return the whole fit to the rows, whose coefficients may be `solved` already.

    `X` is a matrix or its `Features`, and `keywords` has options of `logitkit.fit`. The features'
    `names` are used only if, once cleaned, they all differ and none is reserved.
    """
    if isinstance(X, Features):
        X = X.matrix
    usable_names = set(map(clean_name, names)) - _RESERVED_NAMES
    keywords = keywords | {
        "frequency_weights": weights,
        "names": names if 0 < len(usable_names) == len(names) else None,
        "categorical": "y",
        "rare_classes": True,
    }
    request = catalogue.make_request(X, formula=None, y=codes, keywords=keywords)
    analysis = pipeline.analyse(request, effort=effort, is_monitored=False, solved=solved)
    return Fit(**vars(analysis), inputs=identify_inputs(X))


def name_classes(fit: Fit, labels: Array) -> Fit:
    """Return the fit with these labels in place of the classes' codes.

    The codes stay if two labels would be written alike.
    """
    names = [format_level(label) for label in labels.tolist()]
    if len(set(names)) < len(names):
        return fit
    outcome = fit.equation.outcome
    separation = fit.results.separation
    kind, label_type = _TYPES_BY_DTYPE_KIND.get(labels.dtype.kind, ("text", "text"))
    spellings = {name: code for code, name in enumerate(names)}
    target = structs.replace(
        outcome.target, levels=names, spellings=spellings, type=ColumnType(kind), exact_up_to=NEVER
    )
    if separation:
        by_code: dict[str | None, str] = dict(zip(outcome.classes, names, strict=True))
        infinite = [
            structs.replace(estimate, of_class=by_code.get(estimate.of_class))
            for estimate in separation.infinite
        ]
        separation = structs.replace(separation, infinite=infinite)
    outcome = structs.replace(outcome, target=target, label_type=label_type)
    return replace(
        fit,
        equation=structs.replace(fit.equation, outcome=outcome),
        results=structs.replace(fit.results, separation=separation),
    )


def shrink_for_pickle(fit: Fit) -> Fit:
    """Return the fit without rows, and with one array for its coefficients and their table."""
    fit = replace(fit, sample=[], ranks=())
    table = fit.results.coefficients
    coefficients = fit.equation.coefficients
    if not np.array_equal(table.estimate, coefficients):
        return fit
    table = structs.replace(table, estimate=coefficients)
    return replace(fit, results=structs.replace(fit.results, coefficients=table))
