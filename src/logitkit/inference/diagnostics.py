"""Checks on an unpenalised fit: variance inflation, influential rows and pseudo-R².

With L and L₀ the mean log-losses of the model and of the model with only intercepts,

    McFadden's R²   = 1 − L / L₀,
    Nagelkerke's R² = (1 − exp(2 (L − L₀))) / (1 − exp(−2 L₀)),
    Tjur's R²       = the mean probability among events − that among non-events.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.newton import minimise
from logitkit.engine.responses.binary import sigmoid
from logitkit.engine.responses.response import Response, compute_log_odds
from logitkit.model.fitting.estimate import Estimate, Layout
from logitkit.model.formula.terms import format_term
from logitkit.model.record import keep_finite
from logitkit.model.validation import Diagnostics, Inflation, Influential

# The number of influential rows that are reported.
SHOWN = 5
# A log is capped at this before it is exponentiated. A float overflows at about exp(709).
_MAX_EXPONENT = 700
# L − L₀ is capped at this, so that exp(2 (L − L₀)) does not overflow either.
_MAX_EXCESS_LOSS = 300
# The floor under 1 − leverage, which keeps Cook's distance finite for a row that is fitted exactly.
_MIN_RESIDUAL_SHARE = 1e-8


def diagnose(
    estimate: Estimate,
    likelihood: Likelihood,
    counts: Array,
    ranks: tuple[Histogram, ...],
    name_row: Callable[[str, int], str],
) -> Diagnostics:
    """Return the checks on a fit.

    `counts` has each class's weight, and `ranks` the histograms of the training rows' log-odds.
    `name_row` gives the label of a row from its place and its line.
    """
    assert estimate.covariance is not None
    layout = estimate.layout
    root = estimate.covariance.model_root
    response, b = likelihood.unpack(estimate.theta)
    covariance = likelihood.pad(root.T @ root)
    find_influential = partial(_find_influential_rows, response, b, covariance, len(root))

    intercepts_only = replace(likelihood, free=np.zeros(1, int))
    null_loss = minimise(intercepts_only, layout.response.start(counts).ravel()).point.loss
    excess_loss = min(estimate.loss - null_loss, _MAX_EXCESS_LOSS)
    slope_count = np.count_nonzero(layout.columns)  # column 0 is the intercept's
    events = _count_events(counts, is_ordered=len(layout.response.thresholds) > 0)
    return Diagnostics(
        inflation=_compute_vif(layout, root),
        influential=[
            Influential(name_row(row.place, row.line), row.cook, row.leverage)
            for row in likelihood.blocks.reduce(find_influential).rows
        ],
        events_per_term=float(events / slope_count) if slope_count else None,
        mcfadden=keep_finite(1 - estimate.loss / null_loss),
        nagelkerke=keep_finite(np.expm1(2 * excess_loss) / np.expm1(-2 * null_loss)),
        tjur=_compute_tjur(ranks[0]) if len(counts) == 2 else None,
    )


def _count_events(counts: Array, is_ordered: bool) -> float:
    """Return the weight of the rarest class, which limits how many terms can be fitted.

    Ordered classes count as the two sides of their most even cut.
    """
    if not is_ordered:
        return float(counts.min())
    below_cut = np.cumsum(counts)[:-1]
    return float(np.minimum(below_cut, counts.sum() - below_cut).max())


def _compute_tjur(histogram: Histogram) -> float:
    """Return Tjur's R², from the histogram of the log-odds among non-events and among events."""
    log_odds, weights = histogram.bins
    among_non_events, among_events = weights @ sigmoid(log_odds) / weights.sum(axis=1)
    return float(among_events - among_non_events)


def _compute_vif(layout: Layout, root: Array) -> list[Inflation]:
    """Return Fox and Monette's generalised variance inflation factor for each term.

    Let C be the correlation matrix of the slopes' estimates, t a term's slopes and r the rest. The
    factor is det(C_tt) det(C_rr) / det(C), which equals det(C_tt) det((C⁻¹)_tt). `root` is a root
    of the parameters' covariance.
    """
    design = layout.design
    reported_root = layout.of_terms(layout.reported(root))  # (any, predictors, columns)
    is_varying_slope = (layout.columns > 0) & reported_root.any(axis=(0, 1))
    if not is_varying_slope.any():
        return []
    columns = np.tile(layout.columns[is_varying_slope], layout.response.predictors)
    slope_root = reported_root[..., is_varying_slope].reshape(len(root), -1)
    # A root with unit columns is a root of C. If C = UᵀU, then U⁻ᵀ is a root of C⁻¹.
    correlation_root: Any = np.linalg.qr(slope_root / np.linalg.norm(slope_root, axis=0), mode="r")
    inverse_root = np.linalg.pinv(correlation_root, rcond=0).T
    factors = []
    for k, term in enumerate(design.terms):
        in_term = (columns >= design.starts[k]) & (columns < design.starts[k + 1])
        if not in_term.any():
            continue
        log_vif = sum(
            np.linalg.slogdet(matrix[:, in_term].T @ matrix[:, in_term])[1]
            for matrix in (correlation_root, inverse_root)
        )
        vif = keep_finite(np.exp(min(log_vif, _MAX_EXPONENT)))
        factors.append(Inflation(term=format_term(term), df=int(in_term.sum()), vif=vif))
    return factors


class _RowInfluence(NamedTuple):
    """The influence of one line of the data."""

    cook: float  # Cook's distance
    leverage: float  # that of all the trials or copies on the line together
    place: str  # the source that it was read from
    line: int  # its number there


class _MostInfluential(NamedTuple):
    """The rows with the greatest Cook's distances, in falling order. It merges across blocks."""

    rows: list[_RowInfluence]

    def merge(self, other: "_MostInfluential") -> "_MostInfluential":
        return _MostInfluential(sorted(self.rows + other.rows, key=lambda row: -row.cook)[:SHOWN])


def _find_influential_rows(
    response: Response, b: Array, covariance: Array, parameter_count: int, block: Block[Matrix]
) -> _MostInfluential:
    """Return the lines of a block whose removal would move the estimate most.

    Cook's distance is gᵀVg / (p (1 − h)²), for a line's gradient g and leverage h, the covariance V
    and p parameters. A line of grouped trials is several of the block's rows. Those have the same
    predictors, so their scores and weights are added up, and the first row stands for them all.
    """
    lines, first_rows, line_of_row = np.unique(block.lines, return_index=True, return_inverse=True)
    z = compute_log_odds(block, b)
    _, unit_scores = response.losses(z, block.y)
    line_scores = np.array([np.bincount(line_of_row, each) for each in block.weighted(unit_scores)])
    distance = response.variances(line_scores[:, line_of_row], covariance, block.x)[first_rows]
    line_weights = np.bincount(line_of_row, block.w)
    leverage = line_weights * response.leverages(z, covariance, block.x)[first_rows]
    cook = distance / np.maximum(1 - leverage, _MIN_RESIDUAL_SHARE) ** 2 / parameter_count
    greatest = np.argsort(-cook, kind="stable")[:SHOWN]
    return _MostInfluential(
        [
            _RowInfluence(float(cook[i]), float(leverage[i]), block.place, int(lines[i]))
            for i in greatest
        ]
    )
