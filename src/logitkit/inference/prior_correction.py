"""The correction of the intercept where events were oversampled (King and Zeng, 2001)."""

import numpy as np
from msgspec.structs import replace

from logitkit.engine.linalg import Array
from logitkit.model.equation import Equation
from logitkit.model.formula.terms import INTERCEPT
from logitkit.model.results import Results


def find_class_weights(counts: Array, rate: float | None) -> Array:
    """Return the weight of each class that gives the rows the population's event `rate`."""
    if rate is None:
        return np.ones(len(counts))
    return np.asarray(np.array([1 - rate, rate]) * counts.sum() / counts)


def correct_intercept(
    equation: Equation, results: Results, counts: Array, rate: float
) -> tuple[Equation, Results]:
    """Return the model for the population. Its intercept has no test, as the rate was given."""
    others, events = find_class_weights(counts, rate)
    shift, table = np.log(events / others), results.coefficients
    is_intercept = np.array(table.terms) == INTERCEPT
    moved = {n: getattr(table, n) + shift * is_intercept for n in ("estimate", "low", "high")}
    table = replace(table, p=np.where(is_intercept, np.nan, table.p), **moved)
    if (score := results.sample.score_shares) is not None:
        score = replace(score, edges=[edge + float(shift) for edge in score.edges])
    return (
        replace(
            equation, coefficients=equation.coefficients + shift * np.eye(1, equation.design.width)
        ),
        replace(
            results,
            coefficients=table,
            sample=replace(results.sample, score_shares=score),
            event_rate=float(rate),
        ),
    )
