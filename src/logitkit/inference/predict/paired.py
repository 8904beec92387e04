"""DeLong, DeLong and Clarke-Pearson's test of two models' AUCs on the same rows."""

from typing import Any

import numpy as np

from logitkit.engine.covariance.distributions import compute_p_values, find_critical_value
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.errors import InputError, quote
from logitkit.inference.predict.evaluation import choose_sampling, read_labelled
from logitkit.inference.predict.new_rows import read_new_rows
from logitkit.model.equation import Equation
from logitkit.model.performance import PairedAucs
from logitkit.options import Reading
from logitkit.tables.io.cells import Part


def compare_aucs(
    first: Equation,
    second: Equation,
    level: float,
    dispersion: float,
    data: Any,
    y: Any,
    options: Reading,
) -> PairedAucs:
    """Return DeLong's paired test, whose variance is multiplied by the `dispersion`."""
    for equation in (first, second):
        if not (equation.binary and equation.sampling.independent):
            raise InputError(
                "DeLong's test needs models of two classes, and independent rows: no clusters, "
                "groups or sampling weights. Compare what evaluate says of each."
            )
    one, other = (_score_both(equation, data, y, options) for equation in (first, second))
    if first.classes != second.classes or not np.array_equal(one[1], other[1]):
        raise InputError("The two models must have the same target, and the same event.")
    if not np.array_equal(one[2], other[2]):
        raise InputError("The two models weight these rows differently. Leave out that column.")
    z = np.array([one[0], other[0]])
    known = ~np.isnan(z).any(axis=0)
    z, (events, w) = z[:, known], one[1:, known]
    sides = np.array([events == 0, events == 1]) * w
    if (totals := sides.sum(axis=1)).min() < 2:
        raise InputError("DeLong's test needs two rows of each class that both models can score.")
    places = np.array([_compute_placements(each, sides) for each in z])
    aucs = places @ sides[1] / totals[1]
    difference = float(aucs[1] - aucs[0])
    se = float(
        np.sqrt(sides @ (places[1] - places[0] - difference) ** 2 @ (1 / (totals * (totals - 1))))
    )
    se *= dispersion**0.5
    ratio, margin = difference / se if se else 0.0, find_critical_value(level) * se
    return PairedAucs(
        "AUC", 1, ratio**2, compute_p_values(np.array(ratio)).item(), "DeLong",
        aucs=(float(aucs[0]), float(aucs[1])), difference=difference,
        ci=(difference - margin, difference + margin), level=level, rows=int(known.sum()),
    )  # fmt: skip


def _score_both(equation: Equation, data: Any, y: Any, options: Reading) -> Array:
    """(log-odds or NaN, class and weight, labelled observations)."""
    with read_new_rows(equation, data, options, True, y) as new:
        if not new.labelled:
            raise InputError(f"The rows need the target, {quote(equation.outcome.target.name)}.")
        weights, typed = choose_sampling(equation, new).weights, new.typed

        def of(part: Part) -> Array:
            table = read_labelled(equation.outcome, weights, typed, part)
            scored, z = equation.score(table), np.full(len(table), np.nan)
            z[scored.fine] = scored.z[0].round(10)
            rows, classes, w = equation.outcome.observed(table, weights)
            return np.array([z[rows], classes, np.ones(len(classes)) if w is None else w])

        return np.asarray(np.hstack(list(new.parts.each(of))))


def _compute_placements(z: Array, sides: Array) -> Array:
    """For an event, the share of the others below it; for another row, that of the events above."""
    values, weights = Histogram.of(z, sides, False).bins
    below = ((weights.cumsum(axis=1) - weights / 2) / weights.sum(axis=1, keepdims=True))[
        :, np.searchsorted(values, z)
    ]
    return np.asarray(np.where(sides[1] > 0, below[0], 1 - below[1]))
