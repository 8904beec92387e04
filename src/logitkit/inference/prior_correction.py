"""The correction of the intercept where events were oversampled (King and Zeng, 2001).

Sampling on the outcome multiplies every row's odds by the same factor, so it leaves the slopes
alone. For an event rate of τ in the population and ȳ in the sample, the intercept changes by

    log(τ / (1 − τ)) − log(ȳ / (1 − ȳ)).

That is the log of the ratio of the class weights, τ / ȳ and (1 − τ) / (1 − ȳ).
"""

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
    non_event_weight, event_weight = find_class_weights(counts, rate)
    shift = np.log(event_weight / non_event_weight)

    table = results.coefficients
    is_intercept = np.array(table.terms) == INTERCEPT
    shift_by_term = shift * is_intercept
    table = replace(
        table,
        estimate=table.estimate + shift_by_term,
        low=table.low + shift_by_term,
        high=table.high + shift_by_term,
        p=np.where(is_intercept, np.nan, table.p),
    )
    # Drift is measured in bins of the log-odds, whose edges must move with the intercept.
    score_shares = results.sample.score_shares
    if score_shares is not None:
        edges = [edge + float(shift) for edge in score_shares.edges]
        score_shares = replace(score_shares, edges=edges)
    sample = replace(results.sample, score_shares=score_shares)

    shift_by_column = shift * np.eye(1, equation.design.width)  # the intercept's column is first
    return (
        replace(equation, coefficients=equation.coefficients + shift_by_column),
        replace(results, coefficients=table, sample=sample, event_rate=float(rate)),
    )
