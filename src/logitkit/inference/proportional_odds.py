"""Whether each variable's odds ratio is the same at every cut of an ordinal outcome.

These are score tests against the model that gives one variable its own slopes at each cut, so they
need no second fit. What the variable interacts with has its own slopes under the null hypothesis
too (Neyman's C(α) test), or the answer would depend on the reference level and on the origin.

All the tests use one pass over the rows, for the *general* model, in which every column has a slope
at each cut. Its parameters are the first cut's coefficients, then the second's, and so on.
"""

from functools import partial

import numpy as np

from logitkit import progress
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.responses.ordinal import Ordinal
from logitkit.engine.responses.partial_ordinal import PartialOrdinal
from logitkit.inference.hypotheses import RANK_TOLERANCE, express_columns, find_margins
from logitkit.inference.score_test import ScoreSums, run_score_test
from logitkit.model.estimates import Test
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.formula.terms import Design, list_variables

# The most parameters of a general model whose information matrix is formed.
_MAX_PARAMETERS = 2_000


def assess_proportional_odds(
    estimate: Estimate, optimum: Optimum | None, nominal: tuple[str, ...]
) -> list[Test] | None:
    """Return a test for each variable that is not `nominal`.

    The result is None if the model assumes no proportional odds, has random effects or is too big.
    """
    layout = estimate.layout
    is_ordered = len(layout.response.thresholds) or layout.ties is not None
    if not (optimum and layout.basis and is_ordered and layout.design.terms):
        return None
    likelihood = optimum.likelihood
    general = PartialOrdinal(layout.response.classes)
    cuts = general.predictors
    if likelihood.random_effects or cuts * likelihood.width > _MAX_PARAMETERS:
        return None
    with progress.stage("tests of proportional odds"):
        sums = _sum_general_model(estimate, likelihood, general)
    fitted = (
        _span_proportional_odds(cuts, len(likelihood.free)) if layout.ties is None else layout.ties
    )
    # The fitted model already has a common slope, so only the later cuts need their own.
    later_cuts = np.eye(cuts)[:, 1:]
    infinite_columns = set(layout.columns[layout.of_terms(estimate.infinite)[0]])
    tests = []
    for name, terms in layout.design.terms_with.items():
        if name in nominal:
            continue
        modifier_span, variable_span = _find_spans(layout.design, layout.basis, name)
        null_model = np.hstack([fitted, np.kron(later_cuts, modifier_span)])
        tested = np.kron(later_cuts, variable_span)
        test = run_score_test(name, sums, fitted=null_model, tested=tested, estimate=estimate)
        full_df = tested.shape[1]
        is_finite = infinite_columns.isdisjoint(layout.design.columns_of(terms))
        # A nominal variable may have freed some of these slopes already. Otherwise, a lost degree
        # of freedom means that the rows have no information on one.
        has_valid_df = test.df == full_df or bool(nominal)
        if not (is_finite and has_valid_df):
            test = Test(name, full_df, statistic=None, p=None, test=test.test, is_f=test.is_f)
        tests.append(test)
    return tests


def _sum_general_model(
    estimate: Estimate, likelihood: Likelihood, general: PartialOrdinal
) -> ScoreSums:
    """Return the general model's score, expected information and score variance at the estimate."""
    response, b = likelihood.unpack(estimate.theta)
    if isinstance(response, Ordinal):
        # Give each cut the common slopes, with its threshold moved into its intercept.
        b = b - response.cuts[:, None] * np.eye(1, likelihood.width)
    free = (likelihood.free + likelihood.width * np.arange(general.predictors)[:, None]).ravel()
    _, score, hessian = likelihood.blocks.reduce(
        lambda block: general.sum_block(b, hessian=True, expected=True, block=block)
    )
    information = np.asarray(hessian)[np.ix_(free, free)]
    variance = information
    if estimate.sandwich:
        row_scores = partial(general.score_rows, b)
        in_all_columns = estimate.sandwich.variance.estimate(likelihood.blocks, general, row_scores)
        variance = in_all_columns[np.ix_(free, free)]
    return ScoreSums(score[free], information, variance)


def _span_proportional_odds(cuts: int, columns: int) -> Array:
    """Return the directions, among the general model's parameters, that proportional odds allow.

    Those are an intercept for each cut, and for each other column one slope that all cuts share.
    """
    identity = np.eye(columns)
    intercepts = np.kron(np.eye(cuts), identity[:, :1])
    common_slopes = np.tile(identity[:, 1:], (cuts, 1))
    return np.hstack([intercepts, common_slopes])


def _find_spans(design: Design, basis: Basis, name: str) -> tuple[Array, Array]:
    """Return orthonormal bases for a variable's modifiers, and for what its terms add to those.

    For x in y ~ x * g, the first spans g, and the second the parts of x and x:g that are orthogonal
    to g. Both are in the solver's columns, and neither has the intercept.
    """
    terms = design.terms_with[name]
    columns = express_columns(basis)
    modifier_sets = [set(list_variables(design.terms[k])) - {name} for k in terms]
    candidates = {
        k for modifiers in modifier_sets for other in modifiers for k in design.terms_with[other]
    }
    # These terms use only variables that one of the variable's terms crosses it with.
    modifier_terms = [
        k
        for k in candidates
        if any(modifiers.issuperset(list_variables(design.terms[k])) for modifiers in modifier_sets)
    ]
    margins = [express_columns(basis, margin) for margin in find_margins(design, name)]
    modifier_columns = columns[:, design.columns_of(modifier_terms)]
    modifier_span = _orthonormalise(np.hstack([modifier_columns, *margins]))
    variable_columns = columns[:, design.columns_of(terms)]
    residuals = variable_columns - modifier_span @ (modifier_span.T @ variable_columns)
    return modifier_span, _orthonormalise(residuals)


def _orthonormalise(columns: Array) -> Array:
    """Return an orthonormal basis for the columns' span, with the intercept's row set to 0."""
    vectors, singular_values, _ = np.linalg.svd(columns[1:], full_matrices=False)
    return np.pad(vectors[:, singular_values > RANK_TOLERANCE], ((1, 0), (0, 0)))
