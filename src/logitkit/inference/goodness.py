"""Goodness of fit: whether the outcome departs from the model in some tenth of the risks."""

from dataclasses import replace
from functools import partial

import numpy as np

from logitkit import progress
from logitkit.engine.blocks.block import Block
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.histogram import Histogram
from logitkit.engine.linalg.matrix import Augmented, Explicit, Matrix
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.responses.response import compute_log_odds
from logitkit.inference.hypotheses import make_test, run_score_test
from logitkit.inference.metrics.calibration import group_by_decile
from logitkit.inference.metrics.stability import compute_score
from logitkit.model.estimates import Test
from logitkit.model.fitting.covariance import square_weights
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.preparation.training import Training


def assess_goodness_of_fit(
    training: Training,
    estimate: Estimate,
    optimum: Optimum | None,
    ranks: tuple[Histogram, ...],
    conventional: bool,
) -> list[Test]:
    """Return Tsiatis's (1980) score test for a term for each decile of risk, which holds under any
    sampling; and for independent rows of two classes, Hosmer and Lemeshow's. There is none for
    matched sets or partial proportional odds, under separation, or where the model's own terms fit
    every decile."""
    sampling = training.dataset.plan.sampling
    if (
        optimum is None
        or estimate.separation
        or sampling.matched
        or estimate.layout.ties is not None
    ):
        return []
    with progress.stage("goodness of fit"):
        test = _test_by_deciles(
            estimate,
            optimum.likelihood,
            square_weights(training, optimum.likelihood, optimum.basis),
            conventional,
        )
    if not test.df:
        return []
    if not (sampling.independent and not sampling.robust and len(ranks) == 1):
        return [test]
    weight, expected, seen = group_by_decile(ranks[0]).T
    statistic = float(
        weight @ ((seen - expected) ** 2 / np.maximum(expected * (1 - expected), 1e-300))
    )
    df = len(weight) - 2
    if df <= 0 or (covariance := estimate.covariance) is None:
        return [test]
    statistic /= covariance.dispersion
    kind = "chi-squared" if covariance.dispersion == 1 else "quasi-binomial"
    return [make_test("Hosmer-Lemeshow", df, statistic, kind, covariance.dispersion_df), test]


def _test_by_deciles(
    estimate: Estimate, likelihood: Likelihood, squared: Likelihood | None, conventional: bool
) -> Test:
    sandwich = estimate.sandwich
    (response, b), bounded = likelihood.unpack(estimate.theta), not likelihood.blocks.in_memory
    ranks = likelihood.blocks.reduce(
        lambda k: Histogram.of(_compute_risk(b, k), k.w[None], bounded)
    )
    values, firsts = ranks.bins[0], np.flatnonzero(np.diff(ranks.tenths)) + 1
    edges = (values[firsts - 1] + values[firsts]) / 2
    added = likelihood.width + np.arange(len(edges))
    larger = replace(
        likelihood,
        blocks=likelihood.blocks.map(partial(_add_decile_columns, b, edges)),
        free=np.append(likelihood.free, added),
        column_magnitudes=np.append(likelihood.column_magnitudes, np.ones(len(edges))),
    )
    is_new = np.append(
        np.tile(np.isin(larger.free, added), len(b)), np.zeros(larger.ancillary, bool)
    )
    theta, unit = np.zeros(len(is_new)), np.eye(len(is_new))
    theta[~is_new] = estimate.theta
    point = larger.at(theta, hessian=True)
    variance = information = np.asarray(point.hessian) * larger.weight
    by_design = None
    if sandwich:
        scores = larger.bind_scores(theta)
        by_design = larger.restrict(sandwich.variance.estimate(larger.blocks, response, scores))
        if conventional:
            variance, by_design = by_design, None
        elif squared:
            blocks = squared.blocks.map(partial(_add_decile_columns, b, edges))
            variance = (
                np.asarray(replace(larger, blocks=blocks).at(theta, True).hessian) * larger.weight
            )
    sums = (point.gradient * larger.weight, information, variance)
    fitted, freed = unit[:, ~is_new], unit[:, is_new]
    return run_score_test("tenths of risk", sums, fitted, freed, estimate, by_design)


def _compute_risk(b: Array, block: Block[Matrix]) -> Array:
    """Return the log-odds of not being the first class, rounded so that equal rows tie."""
    return np.asarray(np.round(compute_score(compute_log_odds(block, b)), 9))


def _add_decile_columns(b: Array, edges: Array, block: Block[Matrix]) -> Block[Matrix]:
    tenth = np.searchsorted(edges, _compute_risk(b, block))
    return block.with_x(Augmented(block.x, Explicit(np.eye(len(edges) + 1)[tenth, 1:])))
