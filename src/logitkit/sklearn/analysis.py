"""Build an estimator's `fit_`, a logitkit fit, from its coefficients and its record.

This module imports the rest of logitkit, so it is itself imported only when `fit_` is needed.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from logitkit.engine.covariance import Covariance
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.responses import choose_unordered
from logitkit.fitted import Fit
from logitkit.inference.intervals import tabulate_estimates
from logitkit.model.equation import Equation
from logitkit.model.fitting.estimate import Estimate, Layout
from logitkit.model.fitting.maximum_likelihood import name_separation
from logitkit.model.formula.outcome import LabelType, Outcome
from logitkit.model.formula.terms import Design, make_main_effects
from logitkit.model.formula.variables import NEVER, Category, Numbers
from logitkit.model.preparation.request import find_free_name
from logitkit.model.record import keep_finite
from logitkit.model.results import PenaltyUsed, Restrictions, Results, Rows, Sample, Uncertainty
from logitkit.model.validation import Validation
from logitkit.options import Inference, Reading, Sampling
from logitkit.sklearn.record import Record
from logitkit.tables.io.cells import format_level
from logitkit.tables.io.layout import Expected, map_original_names, resolve_column_names
from logitkit.tables.io.names import make_numbered_names
from logitkit.tables.types import ColumnType

# The column type and the label type of a target, by the kind of its NumPy dtype. Others are text.
_TYPES_BY_DTYPE_KIND: dict[str, tuple[Any, LabelType]] = {
    "b": ("boolean", "boolean"),
    "i": ("code", "integer"),
    "u": ("code", "integer"),
    "f": ("code", "float"),
}


def build_fit(
    record: Record,
    by_class: Array,
    labels: Array,
    names: Sequence[str],
    rows: int,
    is_weighted: bool,
) -> Fit:
    """Return the fit, without what only the training rows could give, such as their metrics.

    Args:
        record: What the estimator kept.
        by_class: The coefficients of each class that had any weight, shape (classes, columns).
        labels: Those classes.
        names: The features' names, or none if they had none.
        rows: The number of training rows, with any that had no weight.
        is_weighted: Whether they had weights.
    """
    design = _build_design(record, names, by_class.shape[1] - 1)
    taken = set(design.variable_names) if names else set()
    outcome = _build_outcome(find_free_name("y", taken), labels, record["counts"])
    coefficients = by_class[1:] - by_class[0]
    estimate = _build_estimate(record, design, coefficients)
    layout = estimate.layout
    root = None if estimate.root is None else layout.split(estimate.root)
    ranges = record["ranges"]
    equation = Equation(
        design=design,
        outcome=outcome,
        sampling=Sampling(
            frequency_weights=find_free_name("frequency_weights", taken) if is_weighted else None
        ),
        response_name=layout.response.name,
        coefficients=coefficients,
        thresholds=np.empty(0),
        sds=np.empty(0),
        root=root.coefficients if root else None,
        ancillary_root=root.thresholds if root else None,
        means=None if isinstance(ranges, list) else np.append(1, ranges[2]),
        part_means=np.empty(0),
        written=map_original_names(names),
        columns=design.variable_names,
    )
    return Fit(
        equation,
        _build_results(record, estimate, outcome.classes, rows),
        costs=estimate.costs,
        root=None if estimate.root is None else layout.of_terms(layout.reported(estimate.root)),
        first_class=by_class[0].copy() if "penalty" in record else None,
    )


def _build_design(record: Record, names: Sequence[str], features: int) -> Design:
    """Return a term for each feature.

    The features of a wide matrix all get its whole range. They have no means, so the value in that
    range which is nearest to 0 stands in, and the equation's own `means` are left out.
    """
    names = (
        resolve_column_names(names, Reading(), Expected(every=False), most=features)
        if names
        else make_numbered_names(1, features)
    )
    ranges = record["ranges"]
    if isinstance(ranges, list):
        low, high = ranges
        ranges = np.broadcast_to([[low], [high], [min(max(0, low), high)], [0]], (4, features))
    variables = Numbers(names, (*ranges[:3], ranges[3] > 0), types={})
    return Design(variables, make_main_effects(names), record["intercept"])


def _build_outcome(name: str, labels: Array, counts: list[float]) -> Outcome:
    """Return the target. Its classes are numbered if two labels would be written alike."""
    names = [format_level(label) for label in labels.tolist()]
    if len(set(names)) < len(names):
        return _build_outcome(name, np.arange(len(names)), counts)
    kind, label_type = _TYPES_BY_DTYPE_KIND.get(labels.dtype.kind, ("text", "text"))
    spellings = {label: code for code, label in enumerate(names)}
    target = Category(name, names, counts, spellings, ColumnType(kind), exact_up_to=NEVER)
    return Outcome(target, label_type=label_type)


def _build_estimate(record: Record, design: Design, coefficients: Array) -> Estimate:
    """Return the estimate, whose parameters are the coefficients of the fitted columns."""
    layout = Layout(design, choose_unordered(len(coefficients) + 1))
    estimate = Estimate(
        theta=coefficients.ravel(),
        layout=layout,
        method="penalized",
        converged=record["converged"],
        loss=record["loss"],
        costs=np.array(record["costs"]),
    )
    if "penalty" in record:
        l1_ratio, strength = record["penalty"]
        return replace(estimate, penalty=PenaltyUsed(l1_ratio, strength, False, factors={}))

    free, root = record["free"], record["root"]
    ones = np.ones(design.width)
    unscaled = Basis(centre=0 * ones[1:], scale=ones[1:], magnitudes=ones, free=free)
    return replace(
        estimate,
        theta=coefficients[:, free].ravel(),
        layout=replace(layout, basis=unscaled, scaled=True),
        method="firth" if "separation" in record else "mle",
        covariance=None if root is None else Covariance(root=root, model_root=root),
    )


def _build_results(record: Record, estimate: Estimate, classes: list[str], rows: int) -> Results:
    """Return the verdict on the fit, and the table of its estimates."""
    layout, asked = estimate.layout, Inference()
    table, _, notes = tabulate_estimates(estimate, None, classes, asked)
    separation = None
    if "separation" in record:
        is_complete, separated_rows, flat_signs = record["separation"]
        signs = layout.of_terms(flat_signs)
        separation = name_separation(is_complete, separated_rows, signs, layout.terms, classes)
        if estimate.covariance:
            for figure in (table.p, table.low, table.high):
                figure[layout.of_terms(record["infinite"])] = np.nan
            notes.append(
                "An infinite estimate has no p-value or interval here, as Wald's would mislead. "
                "logitkit.fit gives them by profile likelihood."
            )

    weight = sum(record["counts"])
    log_likelihood = -estimate.loss * weight
    dropped = rows - record["rows"]
    aliased = layout.basis.aliased.tolist() if layout.basis else []
    return Results(
        method=estimate.method,
        converged=estimate.converged and not record["stopped"],
        stopped=record["stopped"],
        degree=1,
        penalty=estimate.penalty,
        separation=separation,
        rows=Rows(rows, record["rows"], dropped, gaps={}, weightless=dropped, weight=weight),
        sample=Sample(),
        restrictions=Restrictions(aliased=[layout.design.names[column] for column in aliased]),
        coefficients=table,
        loglik=keep_finite(log_likelihood),
        aic=2 * (len(estimate.theta) - log_likelihood) if estimate.method == "mle" else None,
        level=float(asked.level),
        uncertainty=Uncertainty(errors="model" if estimate.covariance else None),
        validation=Validation(),
        messages=notes,
    )
