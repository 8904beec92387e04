"""Tests of several estimates at once: a variable, an interaction, or a curve against a line.

Each null hypothesis is a smaller model, which lacks some of the design's columns. It is written as
Cθ = 0, where the rows of C, the *constraints*, are orthogonal to the columns that remain. So the
degrees of freedom are the rank that is lost, even where some columns are aliased.

The smaller model keeps any *margins* of the dropped columns. For example, if g:x has a slope for
every level of g, those columns add up to x, and the model without g still has x.

The test is by likelihood ratio if the standard errors are the model's, and is Wald's under a
sandwich or multiple imputation.
"""

from collections.abc import Iterator, Mapping, Sequence
from math import nan
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from logitkit import progress
from logitkit.engine.covariance import Covariance, rubin
from logitkit.engine.covariance.distributions import compute_joint_p
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.engine.optimize.profile import compute_statistic
from logitkit.model.estimates import Test
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.formula.terms import Design, Factor, format_term, list_variables
from logitkit.model.record import keep_finite

# A singular value of some unit columns is taken as 0 if it is no more than this.
RANK_TOLERANCE = 1e-10
# A sum of columns is taken as 0 if it is no longer than this share of the length of its parts.
_CANCELLATION_TOLERANCE = 1e-7
# A denominator's degrees of freedom are capped at this, as F needs them to be finite.
_MAX_DF = 1e12


def run_variable_tests(
    estimate: Estimate, optimum: Optimum | None, names: Sequence[str] = ()
) -> list[Test]:
    """Return a test of each variable with all its terms, or just of the variables in `names`."""
    design = estimate.layout.design
    dropped = {
        name: design.columns_of(design.terms_with[name]) for name in names or design.terms_with
    }
    margins = {name: find_margins(design, name) for name in dropped}
    return _test_smaller_models(estimate, optimum, dropped, margins)


def run_term_tests(estimate: Estimate, optimum: Optimum | None) -> list[Test]:
    """Return a test of each interaction, and of each curve against a straight line."""
    design = estimate.layout.design
    dropped: dict[str, list[int]] = {}
    margins: dict[str, list[Array]] = {}
    subjects: dict[str, dict[str, Any]] = {}  # the fields of each `Test` that say what it is of
    for interaction in _find_interactions(design):
        dropped[interaction.name] = interaction.columns
        margins[interaction.name] = interaction.margins
        subjects[interaction.name] = {"crossed": interaction.crossed}
    for line, columns in _find_curves(design).items():
        name = f"nonlinear({line})"
        dropped[name] = columns
        subjects[name] = {"line": line}
    tests = _test_smaller_models(estimate, optimum, dropped, margins)
    return [replace(test, **subjects[test.term]) for test in tests]


def run_interaction_test(estimate: Estimate, optimum: Optimum | None, k: int) -> Test:
    """Return the test of term k, which must be an interaction that no other term contains."""
    design = estimate.layout.design
    name = format_term(design.terms[k])
    dropped = {name: design.columns_of([k])}
    margins = {name: list(_find_term_margins(design, k))}
    return _test_smaller_models(estimate, optimum, dropped, margins)[0]


class _Interaction(NamedTuple):
    """The hypothesis that some variables do not interact."""

    name: str  # such as "age:sex"
    crossed: tuple[str, ...]  # the parts of that name
    columns: list[int]  # of every term that crosses those variables, with or without others
    margins: list[Array]  # the sets of those columns whose sums stay in the model


def _find_interactions(design: Design) -> Iterator[_Interaction]:
    """Yield one interaction for each set of variables that some term crosses.

    Terms that cross the same variables, such as age:sex and age^2:sex, are tested together under
    the variables' names. An expression of several columns counts as one variable.
    """
    variables_by_term = {
        k: {factor.subject if len(factor.variables) > 1 else factor.variable for factor in term}
        for k, term in enumerate(design.terms)
        if len(term) > 1
    }
    for k, variables in variables_by_term.items():
        equivalent = [j for j, others in variables_by_term.items() if others == variables]
        if len(variables) == 1 or k != equivalent[0]:
            continue
        term = design.terms[k]
        if len(equivalent) > 1:
            crossed = tuple(list_variables(term))
        else:
            crossed = tuple(factor.label for factor in term)
        containing = [j for j, others in variables_by_term.items() if others >= variables]
        yield _Interaction(
            name=":".join(crossed),
            crossed=crossed,
            columns=design.columns_of(containing),
            margins=[margin for j in equivalent for margin in _find_term_margins(design, j)],
        )


def _arrange_by_factor(design: Design, k: int) -> Array:
    """Return the indexes of term k's columns, as an array with an axis for each factor."""
    widths = [factor.width(design.variables[factor.variable]) for factor in design.terms[k]]
    return np.array(design.columns_of([k])).reshape(widths, order="F")


def find_margins(design: Design, name: str) -> list[Array]:
    """Return the sets of a variable's columns whose sums do not depend on that variable."""
    terms = () if design.plain else design.terms_with[name]
    return [columns for k in terms for columns in _find_term_margins(design, k, name)]


def _find_term_margins(design: Design, k: int, name: str | None = None) -> Iterator[Array]:
    """Yield each set of term k's columns that adds up to a column of a lower-order term.

    The indicators of a factor with a column for every level add up to 1, so summing over its levels
    removes it from the term. Given a variable's `name`, only sums that remove that variable count.
    """
    term = design.terms[k]
    for position, factor in enumerate(term):
        removes_variable = name is None or (
            name in factor.variables and name not in list_variables(set(term) - {factor})
        )
        has_every_level = factor.coded and not factor.skip
        if has_every_level and removes_variable:
            by_level = np.moveaxis(_arrange_by_factor(design, k), position, -1)
            yield from by_level.reshape(-1, by_level.shape[-1])


def _find_curves(design: Design) -> dict[str, list[int]]:
    """Return the nonlinear columns of each curve, by the label of the line that it contains.

    In y ~ x + x^2 + log(x), the line is x. In y ~ log(x) + log(x)^2, it is log(x). A curve whose
    line is not in the model is left out, as dropping its columns would not leave a line.
    """
    lines = {_straighten(factor) for factor in design.factors if factor.power == 1}
    linear_variables = {  # those that enter as they are, or only shifted or scaled
        line.variable
        for line in lines
        if line.kind == "value"
        and len(line.variables) == 1
        and (not line.expression or line.expression.slope)
    }
    curves: dict[str, list[int]] = {}
    for k, term in enumerate(design.terms if design.factors else ()):
        columns = _arrange_by_factor(design, k)
        for position, factor in enumerate(term):
            straightened = _straighten(factor)
            if _is_nonlinear_function(factor) and factor.variable in linear_variables:
                line = Factor(factor.variable)
            elif straightened in lines and straightened != factor:
                line = straightened
            else:
                continue
            # A spline's first column is its line.
            first_nonlinear = 1 if factor.knots and line == straightened else 0
            nonlinear = np.moveaxis(columns, position, 0)[first_nonlinear:].ravel().tolist()
            curves.setdefault(line.label, []).extend(nonlinear)
    return curves


def _straighten(factor: Factor) -> Factor:
    """Return the factor without any power or spline."""
    return replace(factor, power=1, knots=(), kind="value" if factor.knots else factor.kind)


def _is_nonlinear_function(factor: Factor) -> bool:
    """Return whether the factor is a log, bins or a nonlinear expression of just one variable."""
    if len(factor.variables) != 1:
        return False
    if factor.kind in ("log", "bands"):
        return True
    return bool(factor.expression and (factor.expression.slope is None or factor.power > 1))


def _test_smaller_models(
    estimate: Estimate,
    optimum: Optimum | None,
    dropped: Mapping[str, list[int]],
    margins: Mapping[str, list[Array]],
) -> list[Test]:
    """Return a test of the model against each of some smaller ones.

    For each test's name, `dropped` has the design's columns that the smaller model lacks, and
    `margins` has any sets of them whose sums it keeps.
    """
    layout = estimate.layout
    assert layout.basis is not None
    columns = express_columns(layout.basis)
    tests = []
    for name, dropped_columns in dropped.items():
        sums = [express_columns(layout.basis, margin) for margin in margins.get(name, ())]
        remaining = np.column_stack([np.delete(columns, dropped_columns, axis=1), *sums])
        # Every linear predictor loses the same columns.
        for_one_predictor = _find_orthogonal_complement(remaining)
        constraints = np.kron(np.eye(layout.response.predictors), for_one_predictor)
        if layout.ties is not None:
            # Where predictors share parameters, some constraints repeat. The complement of their
            # complement is a basis for them with no repeats.
            on_parameters = layout.ties.T @ constraints.T
            constraints = _find_orthogonal_complement(_find_orthogonal_complement(on_parameters).T)
        # Thresholds and the parameters of random effects stay free.
        constraints = np.pad(constraints, ((0, 0), (0, layout.ancillary)))
        with progress.stage(f"test of {name}"):
            tests.append(_test_constraints(name, constraints, estimate, optimum))
    return tests


def express_columns(basis: Basis, summed: Array | None = None) -> Array:
    """Return the design's centred columns, aliased ones too, as combinations of the solver's.

    The shape is (free columns, the design's columns), and each has a length of 1 or 0. Given the
    indexes of some columns to be `summed`, the result is just one column, for their sum.
    """
    columns = np.linalg.inv(basis.mixture).T[basis.free]
    if summed is not None:
        # They are added in their original units. The scales have no entry for the intercept.
        parts = columns[:, summed] * basis.scale[summed - 1]
        columns = parts.sum(axis=1, keepdims=True)
        # Parts that cancel leave only rounding error, which must not be scaled up to a unit column.
        columns *= np.linalg.norm(columns) > _CANCELLATION_TOLERANCE * np.linalg.norm(parts)
    lengths = np.linalg.norm(columns, axis=0)
    return np.asarray(columns / np.where(lengths > 0, lengths, 1))


def _find_orthogonal_complement(columns: Array) -> Array:
    """Return orthonormal rows that span all the vectors which are orthogonal to these columns."""
    vectors, singular_values, _ = np.linalg.svd(columns)
    rank = np.count_nonzero(singular_values > RANK_TOLERANCE)
    return np.asarray(vectors[:, rank:].T)


def _test_constraints(
    name: str, constraints: Array, estimate: Estimate, optimum: Optimum | None
) -> Test:
    """Return the test of Cθ = 0, for the `constraints` C of shape (count, parameters)."""
    covariance = estimate.covariance
    assert covariance is not None
    if covariance.imputations:
        return _test_over_imputations(name, constraints, estimate, covariance)
    count = len(constraints)
    is_f = covariance.df or covariance.small_sample
    df = covariance.compute_joint_df(constraints) if is_f else None
    if covariance.sandwich is None:
        assert optimum is not None
        statistic = compute_statistic(optimum, constraints) if count else nan
        inflation = covariance.compute_inflation(constraints) if count else 1
        return make_nested_test(
            name, count, statistic, inflation, df, is_penalised=estimate.method == "firth"
        )
    statistic = nan
    # A sandwich's rank is at most its degrees of freedom, so it cannot test more constraints.
    has_enough_df = not estimate.df or count <= estimate.df
    if count and has_enough_df and _is_wald_valid(constraints, estimate):
        # With CVCᵀ = UᵀU, Wald's statistic (Cθ)ᵀ (CVCᵀ)⁻¹ (Cθ) is the squared length of U⁻ᵀCθ.
        upper = np.linalg.qr(covariance.root @ constraints.T, mode="r")
        statistic = np.sum(np.linalg.solve(np.transpose(upper), constraints @ estimate.theta) ** 2)
    return make_hotelling_test(name, count, statistic, "Wald", df)


def _is_wald_valid(constraints: Array, estimate: Estimate) -> bool:
    """Return whether Cθ is finite despite any separation, and any sandwich sees its variance."""
    if estimate.separation and estimate.separation.moves(constraints):
        return False
    return not (estimate.sandwich and estimate.sandwich.misses(constraints))


def _test_over_imputations(
    name: str, constraints: Array, estimate: Estimate, covariance: Covariance
) -> Test:
    """Return the Wald test of Cθ = 0 that is pooled over imputations, by the D₁ statistic."""
    count = len(constraints)
    kind = "pooled Wald F"
    untestable = Test(name, count, statistic=None, p=None, test=kind, is_f=True)
    if not count or not _is_wald_valid(constraints, estimate):
        return untestable
    pooled = rubin.Spread(constraints @ estimate.theta, covariance.root @ constraints.T)
    complete_df = covariance.compute_joint_df(constraints)
    # An estimated covariance costs degrees of freedom, as in `make_hotelling_test`.
    lost_df = count - 1 if covariance.df or covariance.small_sample else 0
    if complete_df <= lost_df:
        return untestable
    statistic, df = rubin.compute_d1(pooled, covariance.imputations, complete_df - lost_df)
    statistic *= 1 - lost_df / complete_df
    p = compute_joint_p(statistic, count, df)
    return Test(name, count, statistic, p, test=kind, is_f=True, denominator_df=df)


def make_nested_test(
    name: str, count: int, statistic: float, inflation: float, df: float | None, is_penalised: bool
) -> Test:
    """Return the test of a model against a larger one with `count` more estimates.

    `statistic` is twice the gain in log-likelihood, and is divided by any `inflation` from
    overdispersion. The test is F where a dispersion or a mixed model has `df` degrees of freedom.
    """
    kind = "penalised likelihood ratio" if is_penalised else "likelihood ratio"
    return make_test(name, count, statistic / inflation, kind, df)


def make_test(name: str, count: int, statistic: float, kind: str, df: float | None) -> Test:
    """Return the test for a statistic that is χ² on `count` degrees of freedom in large samples.

    Given `df`, statistic / count is referred to F on `count` and `df` degrees of freedom instead. A
    statistic of NaN gives a test with no p-value.
    """
    is_f = df is not None
    if df is not None:
        kind = f"{kind} F"
        statistic = statistic / count if count and df > 0 else nan
    value = keep_finite(statistic)
    p = None if value is None else compute_joint_p(value, count, df and min(df, _MAX_DF))
    return Test(name, count, value, p, test=kind, is_f=is_f, denominator_df=df and keep_finite(df))


def make_hotelling_test(
    name: str, count: int, statistic: float, kind: str, df: float | None
) -> Test:
    """Return the test that takes a Wald statistic as Hotelling's T², on the `df` of its covariance.

    For q = `count`, T² (df − q + 1) / (q df) is F on q and df − q + 1 degrees of freedom. T² / q
    alone rejects far too often where clusters are few. With no `df`, the test is χ².
    """
    if df is None:
        return make_test(name, count, statistic, kind, None)
    return make_test(name, count, statistic * (1 - (count - 1) / df), kind, df - count + 1)


def compute_boundary_p(statistic: float, df: int) -> float:
    """Return the p-value of a likelihood ratio for `df` parameters, of which one is a variance.

    Under the null hypothesis, the variance is estimated as 0 half of the time. So the statistic is
    an equal mixture of χ² on df and on df − 1 (Stram and Lee, 1994). With several variances, this
    p-value is conservative.
    """
    if not statistic:
        return 1.0
    p_at_boundary = compute_joint_p(statistic, df - 1) if df > 1 else 0
    return (compute_joint_p(statistic, df) + p_at_boundary) / 2
