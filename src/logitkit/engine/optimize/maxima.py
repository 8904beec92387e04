"""Firth's penalised likelihood can have several maxima. Search for the highest.

By the Cauchy–Binet formula, det I is a sum over sets of rows, and each set's term is log-concave.
So maxima differ in which rows lie near even odds. No search short of all the sets is certain.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.margins import find_least_certain
from logitkit.engine.optimize.newton import Solution, minimise
from logitkit.engine.penalties.firth import Firth

# Amounts of work, as `Firth.work` counts it.
_SEARCH = 1.5e10  # after which one search tries no further start
_CHEAP = 2e7  # for an evaluation, below which a search is always made
_LONG = 4e9  # for an evaluation, from which the fit takes a quarter of a minute

_STEADY = 8.0  # a variance of log-odds: under 2 the objective is concave; a level seen once has 5
_TOLERANCE, _ROUGH = 1e-9, 1e-3
_NEAR = 0.7  # standard errors from a known maximum, within which a search is abandoned
_PLAUSIBLE = 6.0  # a fall in the log-likelihood, up to which a maximum is worth starting from


@dataclass
class Search:
    """A multi-start search for the highest maximum.

    It remembers the `maxima` that it finds, as the best point with one coefficient fixed is a good
    start with another. `least` is the lowest loss so far. It is `steady`, and tries no other start,
    where every row's log-odds has so small a variance that the maximum is taken to be unique.
    """

    objective: Firth
    least: float
    steady: bool
    maxima: list[Array] = field(default_factory=list)
    random: np.random.Generator = field(default_factory=lambda: np.random.default_rng(0))

    def profile_work(self, steps: int) -> float:
        """Return the approximate work of one term's profile-likelihood limits and p-value.

        `steps` is the number of Newton steps that the estimate took. The units are `Firth.work`'s.
        """
        searches = 3 if self.steady else 10 * min(len(self.maxima[0]), 12)
        return self.objective.work * searches * max(steps, 6)

    def search_with_fixed(self, best: Solution, fixed: Array, tolerance: float) -> Solution:
        """Return the highest maximum found with the functions `fixed` at their values at `best`."""
        assert isinstance(best.curvature, Factored)
        known, tangents = np.array(self.maxima), best.curvature.tangents(fixed)
        order = np.argsort(known @ fixed.T @ (fixed @ (known[0] - best.theta)))
        starts = [at + tangents @ (fixed @ (best.theta - at)) for at in known[order[:3]]]
        return self.improve(best, starts, tolerance, fixed)

    def improve(
        self, best: Solution, starts: list[Array], tolerance: float, fixed: Array | None = None
    ) -> Solution:
        """Return the highest maximum: `best`, or one reached from `starts` or from nearby points.

        The search starts again around each new best.
        """
        firth, weight, known = self.objective, self.objective.likelihood.weight, [best.theta]

        @np.errstate(over="ignore", invalid="ignore")
        def is_known(solution: Solution) -> bool:
            point = solution.point
            differences = known - (point.theta + solution.step)
            return bool(
                weight * ((differences @ point.hessian) * differences).sum(axis=1).min() < _NEAR**2
            )

        queue = [] if self.steady else [*self._propose_starts(best, starts)]
        work_limit = firth.done + _SEARCH
        while queue and firth.done < work_limit:
            candidate = minimise(
                firth, queue.pop(0), tolerance=_ROUGH, iterations=60, fixed=fixed, give_up=is_known
            )
            if fixed is not None and not _keeps_fixed_values(fixed, candidate.theta, best.theta):
                continue
            if weight * (best.point.loss - candidate.point.loss) > 1e-6:
                best = candidate = minimise(
                    firth, candidate.theta, tolerance=tolerance, fixed=fixed
                )
                queue = [*self._propose_starts(best, queue)]
            if candidate.converged:
                known.append(candidate.theta)
                if weight * (candidate.point.loss - self.least) < _PLAUSIBLE:
                    self.maxima.append(candidate.theta)
        self.least = min(self.least, best.point.loss)
        self.maxima.insert(0 if fixed is None else len(self.maxima), best.theta)
        return best

    def _propose_starts(self, best: Solution, others: list[Array]) -> Iterator[Array]:
        """Yield starting points around `best`.

        First come those that move one row with uncertain log-odds to near even odds, then the
        `others`, then distant random points.
        """
        likelihood, theta = self.objective.likelihood, best.theta
        root = _compute_covariance_root(best, likelihood)
        rows, margins, _ = find_least_certain(
            likelihood, theta, root.T @ root, max(len(theta) // 2, 4)
        )
        for row, log_odds in zip(rows, margins, strict=True):
            yield theta - (log_odds - 1) / np.sum((root @ row) ** 2) * (root @ row) @ root
        yield from others
        for size in ((4, 7, 3, 5) * 3)[: len(theta) - 1]:
            radius = size * min(np.sqrt(6 / len(theta)), 1)
            move = radius * self.random.normal(size=len(theta)) @ root
            yield from (theta + move, theta - move)


def _keeps_fixed_values(fixed: Array, theta: Array, held: Array) -> bool:
    """Return whether the `fixed` functions have the same values at `theta` as at `held`.

    A search that went very far and came back may have lost them to rounding.
    """
    return bool((abs(fixed @ (theta - held)) <= 1e-7 * abs(fixed) @ (1 + abs(held))).all())


def _compute_covariance_root(solution: Solution, likelihood: Likelihood) -> Array:
    """Return F, where FᵀF is the covariance of the estimates."""
    assert isinstance(solution.curvature, Factored)
    return np.asarray(solution.curvature.root / np.sqrt(likelihood.weight))


def is_firth_slow(likelihood: Likelihood) -> bool:
    """Return whether Firth's estimate will take long enough that someone should be told."""
    return bool(Firth(likelihood.quickest).work > _LONG)


def maximise_firth(
    likelihood: Likelihood, plain: Solution, axes: Array | None, null: Array
) -> tuple[Search, Solution]:
    """Return the search, and the solution with the highest penalised likelihood (Firth, 1993).

    `plain` is the unpenalised fit, and `null` the null model's parameters. The rows of `axes` span
    the separating directions, if there are any.
    """
    firth, theta = Firth(likelihood.quickest), plain.theta
    starts = [theta, null]
    if axes is not None:
        # Each Newton step divided the separated rows' loss by e. Firth's penalty leaves them
        # about ½ for each direction, so step back to there. Then try the finite part, and between.
        decrement = abs(float(plain.point.gradient @ plain.step)) * likelihood.weight + 1e-300
        backtracked = theta - np.log(len(axes) / 2 / decrement) * (axes @ plain.step) @ axes
        separating_part = (axes @ (theta - null)) @ axes
        starts = [backtracked, null, *(theta - share * separating_part for share in (1, 0.8, 0.5))]
    first = min(starts[:3], key=lambda start: firth.at(start).loss)
    best = minimise(firth, first, tolerance=_TOLERANCE)
    steady = firth.work > _CHEAP and best.converged and first is not null
    if steady:
        root = _compute_covariance_root(best, likelihood)
        steady = find_least_certain(likelihood, best.theta, root.T @ root, 0)[2] < _STEADY
    search = Search(firth, best.point.loss, steady)
    others = [start for start in starts if start is not first]
    others += [null + factor * (best.theta - null) for factor in (2, 0.5, 4)]
    return search, search.improve(best, others, _TOLERANCE)
