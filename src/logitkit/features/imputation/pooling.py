"""Rubin's rules: one estimate, and one of each finding, from those of several completed tables."""

from dataclasses import replace
from statistics import fmean, median_low
from typing import Any

import msgspec
import numpy as np

from logitkit.engine.covariance import rubin
from logitkit.engine.covariance.distributions import compute_joint_p
from logitkit.engine.covariance.rubin import Spread
from logitkit.engine.linalg import Array
from logitkit.errors import InputError
from logitkit.inference.examination import Findings
from logitkit.messages import option
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.results import Correlation, Gaps, Metrics, Test


def pool_findings(each: list[Findings], rows: int) -> Findings:
    """Return one set of findings from those of every imputation."""
    first, chief = each[0], int(np.argmax([_count_infinite(e.estimate) for e in each]))
    counts = {
        name: np.mean([e.seen.counts[name] for e in each], axis=0) for name in first.seen.counts
    }
    crude = (name for name in first.crude if all(name in e.crude for e in each))
    return Findings(
        pool_estimates([e.estimate for e in each], rows),
        None,
        each[chief].separation,
        None,
        np.mean([e.part_means for e in each], axis=0),
        first.seen._replace(counts=counts),
        _average_metrics([e.metrics for e in each if e.metrics]),
        first.effects and rubin.pool([e.effects for e in each if e.effects], chief),
        first.risks and rubin.pool([e.risks for e in each if e.risks], chief),
        _pool_tests([e.goodness_of_fit for e in each]),
        _pool_tests([e.proportional_odds for e in each]),
        {name: (pool_estimates([e.crude[name][0] for e in each], rows), None) for name in crude},
    )


def _count_infinite(estimate: Estimate) -> int:
    return len(estimate.separation.axes) if estimate.separation else 0


def pool_estimates(each: list[Estimate], rows: int) -> Estimate:
    """Return the estimate by Rubin's rules, in the parameters of the most separated fit. Its loss
    is NaN."""
    chief = max(each, key=_count_infinite)
    if not all(estimate.root is not None for estimate in each):
        raise InputError(
            "The fit to one of the completed tables did not converge. Look for extreme values or "
            f"offsets, or leave out {option('missing', 'multiple')}."
        )
    theta, root, _ = rubin.pool(
        [
            Spread(estimate.theta @ change, np.asarray(estimate.root) @ change)
            for estimate, change in ((e, _find_change_of_basis(chief, e)) for e in each)
        ]
    )
    root = np.vstack([np.linalg.qr(root[: -len(each)], mode="r"), root[-len(each) :]])
    assert chief.covariance is not None
    residual_df, correlation = max(rows - len(theta), 1), chief.correlation
    covariance = replace(
        chief.covariance, root=root, imputations=len(each), residual_df=residual_df
    )
    if correlation and correlation.estimate is not None:
        mean = fmean(e.correlation.estimate or 0 for e in each if e.correlation)
        correlation = Correlation(correlation.structure, mean)
    return replace(chief, theta=theta, loss=np.nan, covariance=covariance, correlation=correlation)


def average_estimates(each: list[Estimate]) -> Estimate:
    """Return the mean of some estimates that have no covariance."""
    chief = max(each, key=_count_infinite)
    theta = np.mean([e.theta @ _find_change_of_basis(chief, e) for e in each], axis=0)
    return replace(chief, theta=theta, converged=all(e.converged for e in each))


def _find_change_of_basis(chief: Estimate, estimate: Estimate) -> Array:
    """Return the matrix that takes an estimate's parameters to the chief's, as each fit centres and
    scales its own columns."""
    ours, theirs, response = estimate.layout.basis, chief.layout.basis, chief.layout.response
    assert ours is not None and theirs is not None
    if not np.array_equal(ours.free, theirs.free):
        raise InputError(
            "A term is collinear in some completed tables and not in others, as where a cell of an "
            "interaction has only imputed rows. Merge rare levels, or leave out that term."
        )
    change, size = np.eye(len(estimate.theta)), response.predictors * len(ours.free)
    to_design, from_design = (
        b.coefficients(np.eye(len(b.free)))[:, b.free] for b in (ours, theirs)
    )
    one = np.linalg.solve(from_design.T, to_design.T).T
    change[:size, :size] = np.kron(np.eye(response.predictors), one)
    return change


def compute_missing_information(estimate: Estimate, gaps: dict[str, int]) -> list[Gaps]:
    """Return each variable's count of missing values, and its estimates' greatest fraction of
    missing information."""
    layout, covariance, rows = estimate.layout, estimate.covariance, []
    assert covariance is not None
    root = layout.reported(covariance.root)
    fractions = layout.of_terms(
        rubin.compute_fmi(root, covariance.imputations, covariance.residual_df)
    )
    for name, terms in layout.design.terms_with.items():
        own = fractions[:, np.isin(layout.columns, layout.design.columns_of(terms))]
        rows.append(Gaps(name, gaps.get(name, 0), float(own.max()) if own.size else None))
    return rows


def _average_metrics(each: list[Metrics]) -> Metrics:
    def mean(name: str) -> Any:
        values = [getattr(metrics, name) for metrics in each]
        return None if None in values or name == "auc_ci" else np.mean(values, axis=0).tolist()

    return Metrics(**{name: mean(name) for name in msgspec.structs.asdict(each[0])})


def _pool_tests(each: list[list[Test] | None]) -> list[Test] | None:
    """Return each test, pooled from its χ² statistics."""
    if each[0] is None:
        return None
    by_imputation = [{test.term: test for test in tests or ()} for tests in each]
    names = dict.fromkeys(name for tests in by_imputation for name in tests)
    return [
        _pool_test([tests[name] for tests in by_imputation if name in tests], len(each))
        for name in names
    ]


def _pool_test(each: list[Test], imputations: int) -> Test:
    """Return the pooled test. An F statistic, or one on other degrees of freedom as tied risks
    can give, is first taken to the χ² with the same p-value on their median."""
    from scipy.special import chdtri

    count, statistic, p, df = median_low(test.df for test in each), None, None, None
    statistics, tails = np.array([(test.statistic, test.p) for test in each], float).T
    if len(each) == imputations and np.isfinite(statistics).all():
        alike = [test.df == count and not test.is_f for test in each]
        statistics = np.where(alike, statistics, chdtri(count, tails.clip(1e-300)))
        statistic, df = rubin.compute_d2(statistics, count)
        p = compute_joint_p(statistic, count, df)
    return Test(
        each[0].term,
        count,
        statistic,
        p,
        f"pooled {each[0].test.removesuffix(' F')} F",
        is_f=True,
        denominator_df=df,
    )
