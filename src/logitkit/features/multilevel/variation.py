"""What was estimated of the random effects: how it bears on the standard errors, how it is pooled
over imputations, and what is saved of it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import msgspec
import numpy as np

from logitkit.engine.covariance import Covariance, rubin
from logitkit.engine.covariance.distributions import compute_joint_p
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.maximum_likelihood import Optimum
from logitkit.features.multilevel.between_within import BetweenWithin
from logitkit.features.multilevel.components import LOGISTIC_VARIANCE, Integration, Random, Slope
from logitkit.features.multilevel.likelihood import Multilevel
from logitkit.features.multilevel.record import MultilevelRecord
from logitkit.features.multilevel.sd_profile import profile_sd
from logitkit.features.multilevel.variance_components import (
    EffectCovariance,
    compute_element_root,
    pool_element_roots,
)
from logitkit.inference.hypotheses import compute_boundary_p
from logitkit.model.estimates import Test
from logitkit.model.fitting.dependence import Dispersion, FittedDependence
from logitkit.model.fitting.estimate import Estimate
from logitkit.model.formula.terms import INTERCEPT
from logitkit.model.groupings import Grouping
from logitkit.model.results import Groups, Uncertainty

_MANY_GROUPS = 100  # past which the profile of a standard deviation needs no adjustment


class TermTest(NamedTuple):
    """The likelihood-ratio test of a random term, before it has a p-value."""

    grouping: int  # its place among the groupings
    slope: str | None  # the label of a random slope, or None for all the grouping's effects
    df: int
    statistics: list[float | None]  # one for each completed table; None where it was not found

    def finish(self, name: str, kind: str, has_p_value: bool) -> Test:
        """Return the test. Several statistics are pooled by Li and others' (1991) D₂."""
        statistics = [each for each in self.statistics if each is not None]
        if len(statistics) < len(self.statistics):
            return Test(name, self.df, None, None, kind)
        if len(statistics) == 1:
            p = compute_boundary_p(statistics[0], self.df) if has_p_value else None
            return Test(name, self.df, statistics[0], p, kind)
        statistic, df = rubin.compute_d2(np.array(statistics), self.df)
        # A single variance is 0 half of the time. With more parameters, F errs on the safe side.
        share = 0.5 if self.df == 1 and statistic else 1.0
        p = share * compute_joint_p(statistic, self.df, df) if has_p_value else None
        return Test(name, self.df, statistic, p, f"pooled {kind}", is_f=True, denominator_df=df)


@dataclass(frozen=True, kw_only=True)
class Variation(FittedDependence):
    """The random effects of a fit. Their parameters are the entries of Λ, a Cholesky factor of
    their covariance."""

    all_groups: list[Groups]  # of each grouping
    variances: Array  # (groupings,): the mean variance that each adds to a row's log-odds
    tests: list[TermTest]
    integration: Integration | None  # None for a single random intercept
    # Over imputations, a root of the covariance of the elements of each grouping's Σ = ΛΛᵀ.
    pooled_roots: list[Array] | None = None

    def count_group_parameters(self, optimum: Optimum, lines: int) -> float:
        """Return the degrees of freedom that the groups' effects use (Hodges and Sargent, 2001).

        Each effect counts by its reliability, which is 1 − posterior variance / prior variance. One
        of each kind is already counted as a fixed term.
        """
        if any(groups.count == lines for groups in self.all_groups):
            return math.inf  # a random effect for each line models any overdispersion itself
        entries, count = optimum.likelihood.split(optimum.solution.theta).sds, 0.0
        for grouping in self.groupings:
            prior_variances = np.sum(grouping.build_factor(entries) ** 2, axis=1)
            varies = prior_variances > 0
            reliabilities = 1 - grouping.se[:, varies] ** 2 / prior_variances[varies]
            count += reliabilities.clip(0).mean(axis=0).sum() * (len(reliabilities) - 1)
        return count

    def correct_covariance(
        self, by_model: Covariance, likelihood: Likelihood, dispersion: Dispersion | None
    ) -> Covariance:
        """Return the covariance with between-within degrees of freedom. Any overdispersion inflates
        only its part within the groups."""
        assert isinstance(likelihood, Multilevel)
        counts = [groups.count for groups in self.all_groups]
        rule = BetweenWithin.of(likelihood, by_model.root, counts)
        if dispersion is None:
            return replace(by_model, small_sample=rule)
        return replace(
            by_model,
            root=rule.inflate_within(dispersion.factor, likelihood.random_effects),
            small_sample=replace(rule, within_df=dispersion.df),
            dispersion=dispersion.factor,
            dispersion_df=dispersion.df,
        )

    def map_parameters(self, parameters: Array, onto: "Variation") -> Array:
        """Return the matrix that takes this fit's entries of Λ to those of another fit.

        Each fit scales its own slopes, so the entries are matched through the factor that they give
        in the design's units. The sign of a column of that factor means nothing, so each is first
        turned to have a positive diagonal. Otherwise σ and −σ would average to 0.
        """
        ours, theirs = [], []
        for grouping, other in zip(self.groupings, onto.groupings, strict=True):
            signs = np.where(grouping.build_factor(parameters).diagonal() < 0, -1, 1)
            ours.append((grouping.units * signs).reshape(len(parameters), -1))
            theirs.append(other.units.reshape(len(parameters), -1))
        return np.asarray(np.linalg.lstsq(np.hstack(theirs).T, np.hstack(ours).T)[0].T)

    def pool(self, estimates: list[Estimate]) -> "Variation":
        """Return the variance components and the groups' effects, each pooled by Rubin's rules."""
        fits = [cast(Variation, estimate.dependence) for estimate in estimates]
        pooled_roots = None
        if len(fits) > 1 and estimates[0].covariance:
            pairs = list(zip(fits, estimates, strict=True))
            pooled_roots = [
                pool_element_roots(
                    factors=[fit._find_factor(place, estimate) for fit, estimate in pairs],
                    roots=[fit._find_element_root(place, estimate) for fit, estimate in pairs],
                )
                for place in range(len(self.groupings))
            ]
        by_grouping = zip(*(fit.groupings for fit in fits), strict=True)
        by_test = zip(*(fit.tests for fit in fits), strict=True)
        return replace(
            self,
            groupings=[
                _pool_effects(grouping, list(each))
                for grouping, each in zip(self.groupings, by_grouping, strict=True)
            ],
            variances=np.mean([fit.variances for fit in fits], axis=0),
            tests=[
                each[0]._replace(statistics=[t.statistics[0] for t in each]) for each in by_test
            ],
            pooled_roots=pooled_roots,
        )

    def _find_factor(self, place: int, estimate: Estimate) -> Array:
        """Return one grouping's Λ."""
        return self.groupings[place].build_factor(estimate.layout.split(estimate.theta).sds)

    def _find_element_root(self, place: int, estimate: Estimate) -> Array:
        """Return a root of the covariance of the elements of one grouping's Σ."""
        if self.pooled_roots:
            return self.pooled_roots[place]
        assert estimate.covariance
        entries_root = estimate.layout.split(estimate.covariance.model_root).sds
        factor_root = self.groupings[place].build_factor(entries_root)
        return compute_element_root(self._find_factor(place, estimate), factor_root)

    def make_record(
        self, estimate: Estimate, optimum: Optimum | None, level: float, errors: Uncertainty
    ) -> MultilevelRecord:
        """Return each grouping's variance components, with their intervals and tests."""
        # The likelihood takes the groups as independent, and their counts as binomial.
        is_true_likelihood = errors.conventional or not (errors.clusters or errors.is_overdispersed)
        has_errors = bool(estimate.covariance and is_true_likelihood)
        entries, by_name = estimate.layout.split(estimate.theta).sds, {}
        latent_variance = self.variances.sum() + LOGISTIC_VARIANCE
        for place, (grouping, groups) in enumerate(
            zip(self.groupings, self.all_groups, strict=True)
        ):
            test, *slope_tests = self._finish_tests(place, estimate, has_errors)
            root = self._find_element_root(place, estimate) if has_errors else None
            covariance = EffectCovariance(grouping, entries, root, groups.count, level)
            sds = {name: covariance.describe_sd(k) for k, name in enumerate(grouping.effects)}
            intercept = sds.pop(INTERCEPT, Slope(0.0, (None, None)))
            if optimum and estimate.covariance and has_errors and not self.integration:
                is_adjusted = not errors.conventional and groups.count <= _MANY_GROUPS
                se = float(
                    np.linalg.norm(estimate.layout.split(estimate.covariance.model_root).sds)
                )
                limits = profile_sd(optimum, se, test.statistic or 0, level, is_adjusted)
                intercept = Slope(intercept.sd, limits)
            correlations = covariance.describe_correlations()
            by_name[groups.name] = Random(
                sd=intercept.sd,
                ci=intercept.ci,
                icc=float(self.variances[place] / latent_variance),
                median_odds_ratio=math.exp(Random.median_log_ratio_of(intercept.sd)),
                test=test,
                groups=groups if self.integration else None,
                slopes=sds,
                slope_tests=slope_tests,
                correlations={pair: value for pair, (value, _) in correlations.items()},
                correlation_ci={pair: limits for pair, (_, limits) in correlations.items()},
            )
        return MultilevelRecord(by_name, self.integration)

    def _finish_tests(self, place: int, estimate: Estimate, has_p_values: bool) -> Iterator[Test]:
        """Yield the tests of one grouping: of all its effects, and then of each slope."""
        kind = "likelihood ratio, on the boundary"
        if estimate.method == "firth":
            kind = f"penalised {kind}"
        for test in self.tests:
            if test.grouping == place:
                yield test.finish(test.slope or self.all_groups[place].name, kind, has_p_values)


def _pool_effects(grouping: Grouping, each: list[Grouping]) -> Grouping:
    """Return the grouping with the mean of its groups' effects over the imputations. An effect's
    variance is its mean posterior variance, plus (1 + 1/m) times that between the m imputations."""
    effects = np.array([fit.estimate for fit in each])
    within = np.mean([fit.se**2 for fit in each], axis=0)
    between = effects.var(axis=0, ddof=1) if len(each) > 1 else 0
    se = np.sqrt(within + (1 + 1 / len(each)) * between)
    return msgspec.structs.replace(grouping, estimate=effects.mean(axis=0), se=se)
