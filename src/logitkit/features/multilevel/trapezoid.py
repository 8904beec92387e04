"""Quadrature over a single random intercept σu, by a trapezoid rule that checks its own error.

The integrand is log-concave and analytic, so the trapezoid rule between the points where it has
all but vanished converges geometrically. Gauss–Hermite's rule needs far more points once the
variance is large, as a group with one outcome is then cut off sharply on one side. Every second
point gives a rule of its own, whose error is about the root of the whole rule's; where the two
disagree, points are added.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.blocks.runs import Runs
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.responses.response import CumulativeLogit
from logitkit.features.multilevel.posterior_sums import GroupsAtNodes, Integral, PosteriorSums
from logitkit.features.multilevel.structure import Structure

_BATCH = 6_000  # rows times cuts, so that a batch's arrays stay in the cache
_FALL = 26.0  # of the integrand's log, from its mode to the ends of the rule
_HALVES_AGREE = 2e-4  # the relative difference between the whole rule and every second point of it
# The nodes are at most so many posterior standard deviations apart, and so far apart in log-odds.
_SPACING_IN_WIDTHS = 0.62
_SPACING_IN_LOG_ODDS = 0.55
_INTERVALS = (8, 4_000)  # the fewest and the most that a rule starts with
_REFINEMENTS = 6
_ROUGH_MODE = 0.05  # in posterior standard deviations: enough to place a rule
_EXACT_MODE = 1e-7  # and enough to report
_NEWTON_STEPS = 200


class Integrands(NamedTuple):
    """A batch of groups, padded to one size. Each has the integrand exp(−loss(σu) − u²/2)."""

    response: CumulativeLogit
    sd: float
    rows: Array  # (groups, rows): their places in the block
    fixed: Array  # (groups, rows, 1): the log-odds without the intercept
    y: Array  # (groups, rows, 1)
    weights: Array  # (groups, rows), which are 0 for the padding

    def _total(self, values: Array) -> Array:
        """Return each group's weighted total of some values, from (groups, rows, nodes)."""
        return np.asarray((self.weights[:, None] @ values)[..., 0, :])

    def _log_odds(self, u: Array) -> Array:
        """Return the rows' log-odds at these nodes, shape (1, groups, rows, nodes)."""
        return np.asarray(self.fixed + (self.sd * u)[:, None])[None]

    def _evaluate(self, u: Array) -> tuple[Array, Array]:
        """Return the log of each integrand, (groups, nodes), and the rows' scores."""
        losses, scores = self.response.losses(self._log_odds(u), self.y)
        return -self._total(losses) - u * u / 2, scores

    def _slopes(self, u: Array, scores: Array) -> Array:
        """Return the derivative in u of the log of each integrand."""
        return np.asarray(-self.sd * self._total(scores[0]) - u)

    def find_modes(self, tolerance: float) -> tuple[Array, Array]:
        """Return each group's posterior mode and its standard deviation there, each (groups, 1).

        It is Newton's method within a bracket. The prior alone has a curvature of 1, so the mode
        lies within the size of the slope from any point. A step that leaves the bracket, or does
        not shrink quickly enough, gives way to bisection.
        """
        u = np.zeros((len(self.weights), 1))
        low, high, last_step = u - np.inf, u + np.inf, u + np.inf
        for _ in range(_NEWTON_STEPS):
            log_odds = self._log_odds(u)
            scores = self.response.losses(log_odds, self.y)[1]
            slope = self._slopes(u, scores)
            information = self._total(self.response.curvatures(log_odds, self.y, scores)[0])
            curvature = 1 + self.sd**2 * information
            step, width = slope / curvature, curvature**-0.5
            is_moving = np.abs(step) > tolerance * width
            if not is_moving.any():
                break
            low = np.maximum(low, u + np.minimum(slope, 0))
            high = np.minimum(high, u + np.maximum(slope, 0))
            is_sound = (low <= u + step) & (u + step <= high) & (np.abs(step) < 0.7 * last_step)
            step = np.where(is_sound | ~is_moving, step, (low + high) / 2 - u)
            u, last_step = u + step, np.abs(step)
        return u + step, width

    def _find_ends(self, mode: Array, width: Array) -> Array:
        """Return where each integrand has all but vanished on either side, shape (groups, 2)."""
        floor = self._evaluate(mode)[0] - _FALL
        reach = np.sqrt(2 * _FALL) * np.array([-1, 1])  # at which the prior alone falls so far
        lowest, highest = (mode + reach).T[..., None]
        ends = mode + reach * width
        for _ in range(2):  # on a concave function, Newton's method lands outside the true ends
            logs, scores = self._evaluate(ends)
            ends = (ends - (logs - floor) / self._slopes(ends, scores)).clip(lowest, highest)
        return np.asarray(ends)

    def integrate(self) -> tuple[float, GroupsAtNodes]:
        """Return the groups' log-likelihood, by a rule that is accurate for every one of them; and
        the groups at its nodes. The log-likelihood is −∞ if no such rule is found."""
        mode, width = self.find_modes(_ROUGH_MODE)
        ends = self._find_ends(mode, width)
        lengths = ends[:, 1:] - ends[:, :1]
        spacing = np.minimum(
            _SPACING_IN_WIDTHS * width, _SPACING_IN_LOG_ODDS / max(abs(self.sd), 0.1)
        )
        half = int(np.nan_to_num(lengths / spacing).max().clip(*_INTERVALS) / 2) + 1
        log_likelihood = -np.inf
        for _ in range(_REFINEMENTS):
            u = ends[:, :1] + lengths * np.linspace(0, 1, 2 * half + 1)
            logs, scores = self._evaluate(u)
            largest = logs.max(axis=1, keepdims=True)
            heights = np.exp(logs - largest)
            total = heights.sum(axis=1, keepdims=True)
            shares = heights / total
            if not np.abs(2 * shares[:, ::2].sum(axis=1) - 1).max() > _HALVES_AGREE:
                areas = total * lengths / (2 * half * np.sqrt(2 * np.pi))
                log_likelihood = float(np.sum(largest + np.log(areas)))
                break
            half += half // 2
        return log_likelihood, GroupsAtNodes(
            self.rows, self.weights, u[:, None], self._log_odds(u)[0], scores, shares
        )


def batch_groups(
    response: CumulativeLogit, sd: float, fixed: Array, block: Block[Matrix]
) -> Iterator[Integrands]:
    """Yield the groups of a block, whose rows have these `fixed` log-odds."""
    weights = block.w
    for batch in Runs.of(block).batches(1, _BATCH // (response.classes - 1)):
        rows = batch.rows
        yield Integrands(
            response,
            sd,
            rows,
            fixed[rows][..., None],
            block.y[rows][..., None],
            weights[rows] * batch.real,
        )


def integrate(
    response: CumulativeLogit,
    structure: Structure,
    sd: float,
    fixed: Array,
    block: Block[Matrix],
    x: Array | None,
) -> Integral:
    """Return the likelihood of a block, with its Hessian if the design matrix `x` is given."""
    sums, loss = PosteriorSums(response, structure, block.y, np.ones((1, len(fixed))), x), 0.0
    for groups in batch_groups(response, sd, fixed, block):
        log_likelihood, at_nodes = groups.integrate()
        loss -= log_likelihood
        sums.add(at_nodes)
    return sums.finish(loss)


def find_modes(
    response: CumulativeLogit, sd: float, fixed: Array, block: Block[Matrix]
) -> tuple[Array, Array]:
    """Return the conditional mode of each group's u, (groups, 1), and its variance there."""
    found = [
        np.hstack(each.find_modes(_EXACT_MODE)) for each in batch_groups(response, sd, fixed, block)
    ]
    modes, widths = np.hsplit(np.vstack([np.empty((0, 2)), *found]), 2)
    return modes, widths[..., None] ** 2
