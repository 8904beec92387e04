"""Rubin's rules: one estimate, and one of each finding, from those of several completed tables."""

from dataclasses import replace
from statistics import median_low
from typing import Any

import msgspec
import numpy as np

from logitkit.engine.covariance import rubin
from logitkit.engine.covariance.distributions import compute_joint_p
from logitkit.engine.covariance.rubin import Spread
from logitkit.engine.linalg import Array
from logitkit.errors import InputError
from logitkit.features.imputation.record import Gaps
from logitkit.inference.examination import CrudeFit, Findings
from logitkit.inference.questions import Measurements
from logitkit.messages import option
from logitkit.model.estimates import Test
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.validation import Metrics


def pool_findings(each: list[Findings], rows: int) -> Findings:
    """Return one set of findings from those of every imputation, of so many `rows`."""
    first = each[0]
    chief = int(np.argmax([_count_infinite(findings.estimate) for findings in each]))
    mean_counts = {
        name: np.mean([findings.training_pass.counts[name] for findings in each], axis=0)
        for name in first.training_pass.counts
    }
    crude: dict[str, CrudeFit] = {
        name: (pool_estimates([findings.crude[name][0] for findings in each], rows), None)
        for name in first.crude
        if all(name in findings.crude for findings in each)
    }
    return Findings(
        estimate=pool_estimates([findings.estimate for findings in each], rows),
        optimum=None,
        separation=each[chief].separation,
        dispersion=None,
        part_means=np.mean([findings.part_means for findings in each], axis=0),
        training_pass=first.training_pass._replace(counts=mean_counts),
        metrics=_average_metrics([findings.metrics for findings in each if findings.metrics]),
        measurements=_pool_measurements([findings.measurements for findings in each], chief),
        crude=crude,
    )


def _pool_measurements(each: list[Measurements], chief: int) -> Measurements:
    """Return the effects and the risks by Rubin's rules, and the score tests by their
    statistics."""
    effects = [measured.effects for measured in each if measured.effects]
    risks = [measured.risks for measured in each if measured.risks]
    return Measurements(
        effects=rubin.pool(effects, chief) if effects else None,
        risks=rubin.pool(risks, chief) if risks else None,
        goodness_of_fit=_pool_tests([measured.goodness_of_fit for measured in each]),
        proportional_odds=_pool_tests([measured.proportional_odds for measured in each]),
    )


def _count_infinite(estimate: Estimate) -> int:
    """Return the number of directions in which the rows of a fit are separated."""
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
    covariance = replace(
        chief.covariance, root=root, imputations=len(each), residual_df=max(rows - len(theta), 1)
    )
    dependence = chief.dependence.pool(each)
    return replace(chief, theta=theta, loss=np.nan, covariance=covariance, dependence=dependence)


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
    if count := estimate.layout.random_effects:
        parameters = estimate.theta[-count:]
        change[-count:, -count:] = estimate.dependence.map_parameters(parameters, chief.dependence)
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
