"""Checks on an unpenalised fit: variance inflation, influential rows and pseudo-R²."""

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

SHOWN = 5  # influential rows


def diagnose(
    estimate: Estimate,
    likelihood: Likelihood,
    counts: Array,
    ranks: tuple[Histogram, ...],
    name_row: Callable[[str, int], str],
) -> Diagnostics:
    """Return the checks, given each class's weight in `counts` and the training rows' `ranks`."""
    assert estimate.covariance is not None
    layout, root = estimate.layout, estimate.covariance.model_root
    influence = partial(
        _compute_cooks_distances,
        *likelihood.unpack(estimate.theta),
        likelihood.pad(root.T @ root),
        len(root),
    )
    null = minimise(
        replace(likelihood, free=np.zeros(1, int)), layout.response.start(counts).ravel()
    )
    loss, null_loss = estimate.loss, null.point.loss
    slopes = np.count_nonzero(layout.columns)
    below = np.cumsum(counts)[:-1]  # ordered classes count as the two sides of their most even cut
    events = (
        np.minimum(below, counts.sum() - below).max()
        if len(layout.response.thresholds)
        else counts.min()
    )
    tjur = None
    if len(counts) == 2:
        values, weights = ranks[0].bins
        tjur = float(np.diff(weights @ sigmoid(values) / weights.sum(axis=1))[0])
    return Diagnostics(
        inflation=_compute_vif(layout, root),
        influential=[
            Influential(name_row(place, line), cook, leverage)
            for cook, leverage, place, line in likelihood.blocks.reduce(influence).rows
        ],
        events_per_term=float(events / slopes) if slopes else None,
        mcfadden=keep_finite(1 - loss / null_loss),
        nagelkerke=keep_finite(np.expm1(2 * min(loss - null_loss, 300)) / np.expm1(-2 * null_loss)),
        tjur=tjur,
    )


def _compute_vif(layout: Layout, root: Array) -> list[Inflation]:
    """Fox and Monette's generalised factor for each term: det(R) det(R⁻¹) over its estimates."""
    design, slopes = (
        layout.design,
        (layout.columns > 0) & layout.of_terms(layout.reported(root)).any(axis=(0, 1)),
    )
    if not slopes.any():
        return []
    columns = np.tile(layout.columns[slopes], layout.response.predictors)
    flat = layout.of_terms(layout.reported(root))[..., slopes].reshape(len(root), -1)
    upper: Any = np.linalg.qr(flat / np.linalg.norm(flat, axis=0), mode="r")
    inverse, factors = np.linalg.pinv(upper, rcond=0).T, []
    for k, term in enumerate(design.terms):
        if (at := (columns >= design.starts[k]) & (columns < design.starts[k + 1])).any():
            logs = sum(np.linalg.slogdet(m[:, at].T @ m[:, at])[1] for m in (upper, inverse))
            factors.append(
                Inflation(format_term(term), int(at.sum()), keep_finite(np.exp(min(logs, 700))))
            )
    return factors


class _Top(NamedTuple):
    """The most influential rows: each one's Cook's distance, leverage, place and line."""

    rows: list[tuple[float, float, str, int]]

    def merge(self, other: "_Top") -> "_Top":
        return _Top(sorted(self.rows + other.rows, key=lambda row: -row[0])[:SHOWN])


def _compute_cooks_distances(
    response: Response, b: Array, covariance: Array, parameters: int, block: Block[Matrix]
) -> _Top:
    """Cook's distance for removing each line of the data, with all the trials or copies on it."""
    lines, first, at = np.unique(block.lines, return_index=True, return_inverse=True)
    z = compute_log_odds(block, b)
    scores = np.array(
        [np.bincount(at, each) for each in block.weighted(response.losses(z, block.y)[1])]
    )
    distance = response.variances(scores[:, at], covariance, block.x)[first]
    leverage = np.bincount(at, block.w) * response.leverages(z, covariance, block.x)[first]
    cook = distance / np.maximum(1 - leverage, 1e-8) ** 2 / parameters
    greatest = np.argsort(-cook, kind="stable")[:SHOWN]
    return _Top(
        [(float(cook[i]), float(leverage[i]), block.place, int(lines[i])) for i in greatest]
    )
