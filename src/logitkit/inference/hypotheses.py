"""Tests of whole variables."""

from math import nan

import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.fitting.estimate import Estimate
from logitkit.inference.distributions import joint_tail
from logitkit.model.results import Test, finite
from logitkit.solvers.basis import Basis


def variable_tests(estimate: Estimate) -> list[Test]:
    """A test of each variable with all its terms: by likelihood ratio, or Wald's if robust."""
    design, family, basis = estimate.layout.design, estimate.layout.family, estimate.layout.basis
    assert basis is not None
    columns, tests = columns_in(basis), []
    for name, terms in design.terms_with.items():
        rest = np.delete(columns, design.columns_of(terms), axis=1)
        fixed = np.kron(np.eye(family.predictors), _orthogonal_to(rest))
        with progress.stage(f"test of {name}"):
            tests.append(_test(name, np.pad(fixed, ((0, 0), (0, len(family.extras)))), estimate))
    return tests


def columns_in(basis: Basis) -> Array:
    """Each of the design's columns, aliased ones too, as a combination of the solver's."""
    columns = np.linalg.inv(basis.mixture).T[basis.free]
    lengths = np.linalg.norm(columns, axis=0)
    return np.asarray(columns / np.where(lengths > 0, lengths, 1))


def _orthogonal_to(columns: Array) -> Array:
    """As rows, the functions that are 0 for every fit that uses only these columns."""
    vectors, sizes, _ = np.linalg.svd(columns)
    return np.asarray(vectors[:, np.count_nonzero(sizes > 1e-10) :].T)


def _test(name: str, fixed: Array, estimate: Estimate) -> Test:
    df, statistic, sandwich = len(fixed), nan, estimate.sandwich
    if sandwich is None:
        assert estimate.profile is not None
        kind = "penalised " * (estimate.method == "firth") + "likelihood ratio"
        statistic = estimate.profile.statistic(fixed) if df else nan
    else:
        kind = "Wald"
        if (
            0 < df <= (estimate.df or df)
            and not (estimate.separation and estimate.separation.moves(fixed))
            and not sandwich.misses(fixed)
        ):
            upper = np.linalg.qr(sandwich.root @ fixed.T, mode="r")
            statistic = np.sum(np.linalg.solve(np.transpose(upper), fixed @ estimate.theta) ** 2)
    return joint_test(name, df, statistic, kind, estimate)


def joint_test(name: str, df: int, statistic: float, kind: str, estimate: Estimate) -> Test:
    """From a statistic that is χ² in large samples, or NaN. With a design's degrees of freedom it
    is taken as Hotelling's T², since χ²/df alone rejects far too often where clusters are few."""
    left = None
    if estimate.df is not None:
        left, kind = estimate.df - df + 1, f"{kind} F"
        statistic = statistic * left / (estimate.df * df) if 0 < df <= estimate.df else nan
    p = None if finite(statistic) is None else joint_tail(statistic, df, left)
    return Test(name, df, finite(statistic), p, kind)
