"""Tests of several estimates at once: a variable, an interaction, or a curve against a line."""

from collections.abc import Iterator, Mapping, Sequence
from math import nan
from typing import Any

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


def run_variable_tests(
    estimate: Estimate, optimum: Optimum | None, names: Sequence[str] = ()
) -> list[Test]:
    """Return a test of each variable with all its terms: by likelihood ratio, or Wald's if
    robust. With `names`, just of those."""
    design = estimate.layout.design
    dropped = {
        name: design.columns_of(design.terms_with[name]) for name in names or design.terms_with
    }
    return _test_each(
        estimate, optimum, dropped, {name: find_margins(design, name) for name in dropped}
    )


def run_term_tests(estimate: Estimate, optimum: Optimum | None) -> list[Test]:
    """Return a test of each interaction, with those that contain it, and of each curve against a
    straight line."""
    design, dropped, shared = estimate.layout.design, dict[str, list[int]](), {}
    subjects: dict[str, dict[str, Any]] = {}
    crossed = {
        k: {f.subject if len(f.variables) > 1 else f.variable for f in term}
        for k, term in enumerate(design.terms)
        if len(term) > 1
    }
    for k, names in crossed.items():
        alike = [j for j in crossed if crossed[j] == names]
        if len(names) > 1 and k == alike[0]:
            term = design.terms[k]
            parts = tuple(list_variables(term) if alike[1:] else (f.label for f in term))
            name = ":".join(parts) if alike[1:] else format_term(term)
            subjects[name] = {"crossed": parts}
            dropped[name] = design.columns_of([j for j in crossed if crossed[j] >= names])
            shared[name] = [sum_of for j in alike for sum_of in _find_term_margins(design, j)]
    for line, columns in _find_curves(design).items():
        name = f"nonlinear({line})"
        dropped[name], subjects[name] = columns, {"line": line}
    tests = _test_each(estimate, optimum, dropped, shared)
    return [replace(test, **subjects[test.term]) for test in tests]


def run_interaction_test(estimate: Estimate, optimum: Optimum | None, k: int) -> Test:
    """Return the test of one term, an interaction that no other contains."""
    design = estimate.layout.design
    name = format_term(design.terms[k])
    margins = {name: list(_find_term_margins(design, k))}
    return _test_each(estimate, optimum, {name: design.columns_of([k])}, margins)[0]


def _arrange_by_factor(design: Design, k: int) -> Array:
    """Return a term's columns, with an axis for each factor."""
    widths = [f.width(design.variables[f.variable]) for f in design.terms[k]]
    return np.array(design.columns_of([k])).reshape(widths, order="F")


def find_margins(design: Design, name: str) -> list[Array]:
    """Return the sets of a variable's columns whose sum does not depend on it, as the slopes of g:x
    add up to x. Without the variable, those sums are still in the model."""
    terms = () if design.plain else design.terms_with[name]
    return [columns for k in terms for columns in _find_term_margins(design, k, name)]


def _find_term_margins(design: Design, k: int, name: str | None = None) -> Iterator[Array]:
    """Yield the columns that add up to each lower term which an interaction holds, as g:x holds x
    where it has a slope for every level. Without the interaction, those are still in the model."""
    term = design.terms[k]
    for place, factor in enumerate(term):
        alone = name is None or (
            name in factor.variables and name not in list_variables(set(term) - {factor})
        )
        if factor.coded and not factor.skip and alone:
            by_level = np.moveaxis(_arrange_by_factor(design, k), place, -1)
            yield from by_level.reshape(-1, by_level.shape[-1])


def _find_curves(design: Design) -> dict[str, list[int]]:
    """For each line that the model makes a curve of, the nonlinear columns."""

    def line_of(factor: Factor) -> Factor:
        return replace(factor, power=1, knots=(), kind="value" if factor.knots else factor.kind)

    lines = {line_of(f) for f in design.factors if f.power == 1}
    in_line = {  # the variables that are there as they are, or shifted or scaled
        f.variable
        for f in lines
        if f.kind == "value" and len(f.variables) == 1 and (not f.expression or f.expression.slope)
    }
    curves: dict[str, list[int]] = {}
    for k, term in enumerate(design.terms if design.factors else ()):
        columns = _arrange_by_factor(design, k)
        for place, factor in enumerate(term):
            tree = factor.expression
            bent = factor.kind in ("log", "bands") or (
                tree and (tree.slope is None or factor.power > 1)
            )
            of_variable = bent and factor.variable in in_line and len(factor.variables) == 1
            line = Factor(factor.variable) if of_variable else line_of(factor)
            if of_variable or (line in lines and line != factor):
                straight = int(bool(factor.knots) and line == line_of(factor))  # a spline's first
                nonlinear = np.moveaxis(columns, place, 0)[straight:].ravel().tolist()
                curves.setdefault(line.label, []).extend(nonlinear)
    return curves


def _test_each(
    estimate: Estimate,
    optimum: Optimum | None,
    dropped: dict[str, list[int]],
    shared: Mapping[str, list[Array]] = {},
) -> list[Test]:
    """Of the model against that without each set of the design's columns, but with the sums of
    those that are `shared`."""
    response, basis, tests = estimate.layout.response, estimate.layout.basis, []
    assert basis is not None
    columns = express_columns(basis)
    for name, at in dropped.items():
        sums = [express_columns(basis, each) for each in shared.get(name, ())]
        rest = np.column_stack([np.delete(columns, at, axis=1), *sums])
        fixed = np.kron(np.eye(response.predictors), _find_orthogonal_complement(rest))
        if (ties := estimate.layout.ties) is not None:
            fixed = _find_orthogonal_complement(_find_orthogonal_complement(ties.T @ fixed.T).T)
        with progress.stage(f"test of {name}"):
            tests.append(
                _test(
                    name, np.pad(fixed, ((0, 0), (0, estimate.layout.ancillary))), estimate, optimum
                )
            )
    return tests


def express_columns(basis: Basis, added: Array | None = None) -> Array:
    """Return each of the design's columns, aliased ones too, as a combination of the solver's; or
    just the sum of those that are to be `added`."""
    columns = np.linalg.inv(basis.mixture).T[basis.free]
    if added is not None:
        parts = columns[:, added] * basis.scale[added - 1]
        columns = parts.sum(axis=1, keepdims=True)
        columns *= np.linalg.norm(columns) > 1e-7 * np.linalg.norm(parts)  # or they cancel
    lengths = np.linalg.norm(columns, axis=0)
    return np.asarray(columns / np.where(lengths > 0, lengths, 1))


def _find_orthogonal_complement(columns: Array) -> Array:
    """As rows, the functions that are 0 for every fit that uses only these columns."""
    vectors, sizes, _ = np.linalg.svd(columns)
    return np.asarray(vectors[:, np.count_nonzero(sizes > 1e-10) :].T)


def _test(name: str, fixed: Array, estimate: Estimate, optimum: Optimum | None) -> Test:
    """Return the test that these linear functions of the parameters are all 0."""
    count, covariance, statistic = len(fixed), estimate.covariance, nan
    assert covariance is not None
    if covariance.imputations:
        return _test_over_imputations(name, fixed, estimate, covariance)
    df = covariance.compute_joint_df(fixed) if covariance.df or covariance.small_sample else None
    if covariance.sandwich is None:
        assert optimum is not None
        statistic = compute_statistic(optimum, fixed) if count else nan
        inflation = covariance.compute_inflation(fixed) if count else 1
        return make_nested_test(name, count, statistic, inflation, df, estimate.method == "firth")
    infinite = estimate.separation and estimate.separation.moves(fixed)
    if 0 < count <= (estimate.df or count) and not (infinite or covariance.sandwich.misses(fixed)):
        upper = np.linalg.qr(covariance.root @ fixed.T, mode="r")
        statistic = np.sum(np.linalg.solve(np.transpose(upper), fixed @ estimate.theta) ** 2)
    return make_hotelling_test(name, count, statistic, "Wald", df)


def _test_over_imputations(
    name: str, fixed: Array, estimate: Estimate, covariance: Covariance
) -> Test:
    count, kind = len(fixed), "pooled Wald F"
    infinite, sandwich = estimate.separation and estimate.separation.moves(fixed), estimate.sandwich
    if not count or infinite or (sandwich and sandwich.misses(fixed)):
        return Test(name, count, None, None, kind, is_f=True)
    pooled = rubin.Spread(fixed @ estimate.theta, covariance.root @ fixed.T)
    complete_df = covariance.compute_joint_df(fixed)
    lost = count - 1 if covariance.df or covariance.small_sample else 0  # as by Hotelling's T²
    if complete_df <= lost:
        return Test(name, count, None, None, kind, is_f=True)
    statistic, df = rubin.compute_d1(pooled, covariance.imputations, complete_df - lost)
    statistic *= 1 - lost / complete_df
    return Test(
        name, count, statistic, compute_joint_p(statistic, count, df), kind, True, denominator_df=df
    )


def run_score_test(
    name: str,
    sums: tuple[Array, Array, Array],
    fitted: Array,
    freed: Array,
    estimate: Estimate,
    design: Array | None = None,
) -> Test:
    """Return Rao's score test. `sums` has a larger model's score, information and variance of the
    score. The columns of `fitted` span the model that was fitted, and those of `freed` the rest,
    which is tested.

    With a sandwich, the score's variance is the sandwich's (Boos, 1992). That is unstable
    where events are rare, so it can be given as the `design`'s beside the variance under the model,
    for Rao and Scott's (1984) first-order correction.
    """
    score, information, variance = sums
    nuisance = np.linalg.lstsq(fitted.T @ information @ fitted, fitted.T @ information @ freed)[0]
    efficient = (freed - fitted @ nuisance) / np.sqrt(
        (freed * (information @ freed)).sum(axis=0) + 1e-300
    )
    sizes, directions = np.linalg.eigh(efficient.T @ information @ efficient)
    efficient = efficient @ directions[:, sizes > 1e-9] / np.sqrt(sizes[sizes > 1e-9])
    spread, total, statistic = efficient.T @ variance @ efficient, score @ efficient, nan
    if len(total) and np.linalg.eigvalsh(spread)[0] > 1e-10:
        statistic = total @ np.linalg.solve(spread, total)
    count, covariance = len(total), estimate.covariance
    assert covariance is not None
    if design is not None and count and statistic == statistic:
        effect = np.linalg.solve(spread, efficient.T @ design @ efficient).trace() / count
        df = covariance.df and covariance.df * count
        return make_test(name, count, statistic / max(effect, 1), "Rao-Scott score", df)
    if covariance.sandwich:
        return make_hotelling_test(name, count, statistic, "robust score", covariance.df)
    return make_test(
        name, count, statistic / covariance.dispersion, "score", covariance.dispersion_df
    )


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
    """Return the test for a statistic that is χ² on `count` degrees of freedom in large samples, or
    NaN. With `df`, its mean square is taken as F."""
    if df is not None:
        kind, statistic = f"{kind} F", statistic / count if count and df > 0 else nan
    value = keep_finite(statistic)
    p = None if value is None else compute_joint_p(value, count, df and min(df, 1e12))
    return Test(name, count, value, p, kind, df is not None, denominator_df=df and keep_finite(df))


def make_hotelling_test(
    name: str, count: int, statistic: float, kind: str, df: float | None
) -> Test:
    """Return the test that takes a Wald statistic as Hotelling's T², on the `df` of its covariance.
    χ²/count alone rejects far too often where clusters are few."""
    if df is None:
        return make_test(name, count, statistic, kind, None)
    return make_test(name, count, statistic * (1 - (count - 1) / df), kind, df - count + 1)


def compute_boundary_p(statistic: float, df: int) -> float:
    """Return the p-value of a likelihood ratio for parameters of which one is a variance. That is 0
    half of the time, so the statistic is χ² on df or df − 1 (Stram and Lee, 1994). With several
    variances, this errs on the safe side."""
    fewer = compute_joint_p(statistic, df - 1) if df > 1 else 0
    return (compute_joint_p(statistic, df) + fewer) / 2 if statistic else 1.0
