"""Firth's penalised likelihood can have several maxima. Search for the highest.

The penalty is ½ log det I, for the information I. By the Cauchy–Binet formula, det I is a sum over
sets of rows, and each set's term is log-concave. So maxima differ in which rows lie near even odds.
No search short of all the sets is certain.

The solver minimises a loss, which is minus the penalised log-likelihood over the rows' total
weight. So the highest maximum is the point with the lowest loss.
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
_SEARCH_BUDGET = 1.5e10  # a search that has done this much tries no further start
_CHEAP = 2e7  # if an evaluation takes no more than this, a search is always made
_LONG = 4e9  # if an evaluation takes more than this, the fit takes a quarter of a minute

# If no row's log-odds has a variance this great, the maximum is taken to be unique. Under 2 the
# objective is concave, and a level that is seen once has 5.
_STEADY_VARIANCE = 8.0

_TOLERANCE = 1e-9  # Newton's tolerance for the highest maximum
_TRIAL_TOLERANCE = 1e-3  # and for a trial from another start
_TRIAL_ITERATIONS = 60  # the most steps in such a trial
_NEAR_KNOWN = 0.7  # a trial is abandoned within this many standard errors of a known maximum
_LEAST_GAIN = 1e-6  # the gain in the log-likelihood that makes a maximum the new highest
_PLAUSIBLE_FALL = 6.0  # a maximum within this much log-likelihood of the highest is remembered
_FIXED_ROUNDING = 1e-7  # the relative change in a fixed function that is put down to rounding

# Starting points.
_REMEMBERED_STARTS = 3  # the remembered maxima that a search with fixed functions starts from
_LEAST_MOVED_ROWS = 4  # this many rows may be moved in turn, or one for every two parameters
_NEAR_EVEN_ODDS = 1  # the log-odds that such a row is moved to
_RANDOM_RADII = (4, 7, 3, 5) * 3  # the sizes of random moves in each parameter, in standard errors
_FULL_RADIUS_PARAMETERS = 6  # with more parameters, a move is scaled to be as long as with these
_SEPARATION_REMOVED = (1, 0.8, 0.5)  # shares of the separating part to take from the plain fit
_STRETCHES = (2, 0.5, 4)  # multiples of the first maximum's distance from the null model

# The forecast of a profile's work.
_STEADY_FITS = 3  # the fits that one term needs without a search: two limits and a test
_FITS_PER_PARAMETER = 10  # with a search, it needs this many for each parameter,
_MOST_COUNTED_PARAMETERS = 12  # up to this many parameters
_LEAST_STEPS = 6  # the fewest Newton steps that a fit is assumed to take


@dataclass
class Search:
    """A multi-start search for the highest maximum.

    Attributes:
        objective: Firth's objective.
        least: The lowest loss that has been found.
        steady: Whether every row's log-odds has so small a variance that the maximum is taken to
            be unique. No other start is then tried.
        maxima: The parameters of the maxima found, with the estimate first. They are kept because
            the best point with one coefficient fixed is a good start with another fixed.
        random: The source of random starts. Its seed is fixed, so that fits can be repeated.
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
        if self.steady:
            fits = _STEADY_FITS
        else:
            fits = _FITS_PER_PARAMETER * min(len(self.maxima[0]), _MOST_COUNTED_PARAMETERS)
        return self.objective.work * fits * max(steps, _LEAST_STEPS)

    def search_with_fixed(self, best: Solution, fixed: Array, tolerance: float) -> Solution:
        """Return the highest maximum found with the functions `fixed` at their values at `best`.

        It starts from the remembered maxima that lie farthest in the direction in which those
        values differ from the estimate's. Each is first moved so that it has the right values.
        """
        assert isinstance(best.curvature, Factored)
        maxima = np.array(self.maxima)
        tangents = best.curvature.tangents(fixed)
        towards_estimate = fixed @ (maxima[0] - best.theta)
        farthest_first = np.argsort(maxima @ fixed.T @ towards_estimate)
        starts = [
            maximum + tangents @ (fixed @ (best.theta - maximum))
            for maximum in maxima[farthest_first[:_REMEMBERED_STARTS]]
        ]
        return self.improve(best, starts, tolerance, fixed)

    def improve(
        self, best: Solution, starts: list[Array], tolerance: float, fixed: Array | None = None
    ) -> Solution:
        """Return the highest maximum: `best`, or one reached from `starts` or from nearby points.

        Each start gets a rough fit. One that beats the best is refined to `tolerance`, and the
        search starts again around it.
        """
        firth = self.objective
        weight = firth.likelihood.weight  # turns a loss into minus a log-likelihood
        visited = [best.theta]

        @np.errstate(over="ignore", invalid="ignore")
        def is_nearing_visited(so_far: Solution) -> bool:
            """Return whether the next step ends near a visited maximum, by Mahalanobis distance."""
            point = so_far.point
            differences = visited - (point.theta + so_far.step)
            squared_distances = ((differences @ point.hessian) * differences).sum(axis=1)
            return bool(weight * squared_distances.min() < _NEAR_KNOWN**2)

        queue = [] if self.steady else list(self._propose_starts(best, starts))
        work_limit = firth.work_done + _SEARCH_BUDGET
        while queue and firth.work_done < work_limit:
            candidate = minimise(
                firth,
                queue.pop(0),
                tolerance=_TRIAL_TOLERANCE,
                iterations=_TRIAL_ITERATIONS,
                fixed=fixed,
                give_up=is_nearing_visited,
            )
            if fixed is not None and not _keeps_fixed_values(fixed, candidate.theta, best.theta):
                continue
            if weight * (best.point.loss - candidate.point.loss) > _LEAST_GAIN:
                candidate = minimise(firth, candidate.theta, tolerance=tolerance, fixed=fixed)
                best = candidate
                queue = list(self._propose_starts(best, queue))
            if candidate.converged:
                visited.append(candidate.theta)
                if weight * (candidate.point.loss - self.least) < _PLAUSIBLE_FALL:
                    self.maxima.append(candidate.theta)

        self.least = min(self.least, best.point.loss)
        if fixed is None:
            self.maxima.insert(0, best.theta)
        else:
            self.maxima.append(best.theta)
        return best

    def _propose_starts(self, best: Solution, others: list[Array]) -> Iterator[Array]:
        """Yield starting points around `best`.

        First come those that move one row with uncertain log-odds to near even odds, then the
        `others`, then distant random points.
        """
        likelihood = self.objective.likelihood
        theta = best.theta
        root = _compute_covariance_root(best, likelihood)
        most_rows = max(len(theta) // 2, _LEAST_MOVED_ROWS)
        uncertain = find_least_certain(likelihood, theta, root.T @ root, most_rows)
        for constraint, log_odds in zip(uncertain.constraints, uncertain.log_odds, strict=True):
            # With covariance V, the cheapest move that lowers a · θ by δ is δ V a / (aᵀ V a).
            whitened = root @ constraint
            yield theta - (log_odds - _NEAR_EVEN_ODDS) / np.sum(whitened**2) * whitened @ root
        yield from others
        for full_radius in _RANDOM_RADII[: len(theta) - 1]:
            radius = full_radius * min(np.sqrt(_FULL_RADIUS_PARAMETERS / len(theta)), 1)
            move = radius * self.random.normal(size=len(theta)) @ root
            yield theta + move
            yield theta - move


def _keeps_fixed_values(fixed: Array, theta: Array, reference: Array) -> bool:
    """Return whether the `fixed` functions have the same values at `theta` as at `reference`.

    A search that went very far and came back may have lost them to rounding.
    """
    changes = abs(fixed @ (theta - reference))
    return bool((changes <= _FIXED_ROUNDING * abs(fixed) @ (1 + abs(reference))).all())


def _compute_covariance_root(solution: Solution, likelihood: Likelihood) -> Array:
    """Return F, where FᵀF is the covariance of the estimates."""
    assert isinstance(solution.curvature, Factored)
    return np.asarray(solution.curvature.root / np.sqrt(likelihood.weight))


def is_firth_slow(likelihood: Likelihood) -> bool:
    """Return whether Firth's estimate will take long enough that someone should be told."""
    return bool(Firth(likelihood.quickest).work > _LONG)


def maximise_firth(
    likelihood: Likelihood, unpenalised: Solution, separating_axes: Array | None, null: Array
) -> tuple[Search, Solution]:
    """Return the search, and the solution with the highest penalised likelihood (Firth, 1993).

    `null` has the null model's parameters. The rows of `separating_axes` span the separating
    directions, if there are any.
    """
    firth = Firth(likelihood.quickest)
    if separating_axes is None:
        starts = [unpenalised.theta, null]
    else:
        starts = _list_starts_if_separated(likelihood, unpenalised, separating_axes, null)
    # Any starts after the first three are only for the search.
    first_start = min(starts[:3], key=lambda start: firth.at(start).loss)
    best = minimise(firth, first_start, tolerance=_TOLERANCE)

    steady = False
    if firth.work > _CHEAP and best.converged and first_start is not null:
        root = _compute_covariance_root(best, likelihood)
        uncertain = find_least_certain(likelihood, best.theta, root.T @ root, count=0)
        steady = uncertain.greatest_variance < _STEADY_VARIANCE

    search = Search(firth, least=best.point.loss, steady=steady)
    other_starts = [start for start in starts if start is not first_start]
    other_starts += [null + stretch * (best.theta - null) for stretch in _STRETCHES]
    return search, search.improve(best, other_starts, _TOLERANCE)


def _list_starts_if_separated(
    likelihood: Likelihood, unpenalised: Solution, axes: Array, null: Array
) -> list[Array]:
    """Return starts for Firth's fit, when the unpenalised one has run far out along the `axes`.

    The separated rows' loss is about the squared Newton decrement, and each Newton step has divided
    it by e. Firth's penalty leaves them a loss of about ½ for each axis, so the first start goes
    back by as many steps as restore that. Next comes the null model. The others are the
    unpenalised fit with all or most of its movement along the axes removed.
    """
    theta, step = unpenalised.theta, unpenalised.step
    separated_loss = abs(float(unpenalised.point.gradient @ step)) * likelihood.weight + 1e-300
    steps_back = np.log(len(axes) / 2 / separated_loss)
    backtracked = theta - steps_back * (axes @ step) @ axes
    separating_part = (axes @ (theta - null)) @ axes
    return [backtracked, null, *(theta - share * separating_part for share in _SEPARATION_REMOVED)]
