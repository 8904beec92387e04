"""Whether each variable's odds ratio is the same at every cut of an ordinal outcome.

These are score tests against the model that gives one variable its own slopes at each cut, so they
need no second fit. What the variable interacts with has its own slopes under the null hypothesis
too (Neyman's C(α) test), or the answer would depend on the reference level and on the origin.
"""

from functools import partial

import numpy as np

from logitkit import progress
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.responses.ordinal import Ordinal
from logitkit.engine.responses.partial_ordinal import PartialOrdinal
from logitkit.inference.hypotheses import express_columns, find_margins, run_score_test
from logitkit.model.estimates import Test
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.formula.terms import Design, list_variables

_MOST = 2_000  # parameters of the model in which every column has a slope at each cut


def assess_proportional_odds(
    estimate: Estimate, optimum: Optimum | None, nominal: tuple[str, ...]
) -> list[Test] | None:
    """Return a test for each variable that is not `nominal`; None where the model assumes no
    proportional odds."""
    layout, sandwich = estimate.layout, estimate.sandwich
    is_ordered = len(layout.response.thresholds) or layout.ties is not None
    if not (optimum and layout.basis and is_ordered and layout.design.terms):
        return None
    likelihood, larger = optimum.likelihood, PartialOrdinal(layout.response.classes)
    cuts, free = larger.predictors, likelihood.free
    if likelihood.random_effects or cuts * likelihood.width > _MOST:
        return None
    response, b = likelihood.unpack(estimate.theta)
    if isinstance(response, Ordinal):
        b = b - response.cuts[:, None] * np.eye(1, likelihood.width)
    at = (free + likelihood.width * np.arange(cuts)[:, None]).ravel()
    with progress.stage("tests of proportional odds"):
        _, score, every = likelihood.blocks.reduce(partial(larger.sum_block, b, True, True))
        variance = information = np.asarray(every)[np.ix_(at, at)]
        if sandwich:
            scores = partial(larger.score_rows, b)
            variance = sandwich.variance.estimate(likelihood.blocks, larger, scores)[np.ix_(at, at)]
    unit = np.eye(len(free))
    fitted = np.hstack([np.kron(np.eye(cuts), unit[:, :1]), np.tile(unit[:, 1:], (cuts, 1))])
    fitted = fitted if layout.ties is None else layout.ties
    infinite, tests = set(layout.columns[layout.of_terms(estimate.infinite)[0]]), []
    for name, terms in layout.design.terms_with.items():
        if name in nominal:
            continue
        partners, own = (
            np.kron(np.eye(cuts)[:, 1:], span)
            for span in _find_spans(layout.design, layout.basis, name)
        )
        sums = (score[at], information, variance)
        test = run_score_test(name, sums, np.hstack([fitted, partners]), own, estimate)
        valid = infinite.isdisjoint(layout.design.columns_of(terms)) and (
            test.df == own.shape[1] or bool(nominal)
        )
        tests.append(test if valid else Test(name, own.shape[1], None, None, test.test, test.is_f))
    return tests


def _find_spans(design: Design, basis: Basis, name: str) -> tuple[Array, Array]:
    """Return orthonormal bases, in the solver's columns, of the terms that lie within a variable's
    interactions but lack it, and of what its own terms add to those. Neither has the intercept."""
    own, columns = design.terms_with[name], express_columns(basis)
    crossed = [set(list_variables(design.terms[k])) - {name} for k in own]
    lower = [
        k
        for k in {k for names in crossed for other in names for k in design.terms_with[other]}
        if any(names.issuperset(list_variables(design.terms[k])) for names in crossed)
    ]
    sums = [express_columns(basis, each) for each in find_margins(design, name)]
    partners = _orthonormalise(np.hstack([columns[:, design.columns_of(lower)], *sums]))
    added = columns[:, design.columns_of(own)]
    return partners, _orthonormalise(added - partners @ (partners.T @ added))


def _orthonormalise(columns: Array) -> Array:
    vectors, sizes, _ = np.linalg.svd(columns[1:], full_matrices=False)
    return np.pad(vectors[:, sizes > 1e-10], ((1, 0), (0, 0)))
