"""A normal random intercept: each group's likelihood is an integral over it.

The integrand is log-concave and analytic, so the trapezoid rule between the points where it has
all but vanished converges geometrically. Gauss–Hermite's rule needs far more points once the
variance is large, as a group with one outcome is then cut off sharply on one side. Every second
point gives a rule of its own, whose error is about the root of the whole rule's; where the two
disagree, points are added.
"""

from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.runs import Batch
from logitkit.engine.linalg import Array
from logitkit.engine.responses.response import CumulativeLogit

_FALL = 26.0  # of the integrand's log, at the ends of the rule
_HALVES_AGREE = 2e-4


class Rule(NamedTuple):
    """`nodes` is (groups, points), in standard deviations, with the posterior probabilities
    `shares`. `scores` has the response's at each, (scores, groups, rows, points)."""

    log_likelihoods: Array
    nodes: Array
    shares: Array
    scores: Array

    def average(self, values: Array, powers: int) -> Array:
        """Return the posterior means of the values times 1, u, u²…, shape (powers, …, groups,
        rows), from values of shape (…, groups, rows, points)."""
        weights = [self.shares, self.shares * self.nodes, self.shares * self.nodes**2]
        return np.asarray(np.moveaxis(values @ np.stack(weights[:powers], axis=-1), -1, 0))


class Integrands(NamedTuple):
    """A batch of groups, padded to one size. The linear predictor `z` and the classes `y` are
    (groups, rows, 1), and the weights `w` are (groups, rows)."""

    batch: Batch
    response: CumulativeLogit
    sd: float
    z: Array
    y: Array
    w: Array

    def total(self, values: Array) -> Array:
        """Return each group's weighted total, (…, groups, points), over the rows' axis."""
        return np.asarray((self.w[:, None] @ values)[..., 0, :])

    def _shift(self, nodes: Array) -> Array:
        return np.asarray(self.z + (self.sd * nodes)[:, None])[None]

    def _evaluate(self, nodes: Array) -> tuple[Array, Array]:
        """Return the log of each integrand, (groups, points), and the rows' scores."""
        losses, scores = self.response.losses(self._shift(nodes), self.y)
        return -self.total(losses) - nodes * nodes / 2, scores

    def _slopes(self, nodes: Array, scores: Array) -> Array:
        return np.asarray(-self.sd * self.total(scores[0]) - nodes)

    def curvatures(self, rule: Rule) -> Array:
        """Return the derivatives of the rule's scores in the linear predictor."""
        return self.response.curvatures(self._shift(rule.nodes), self.y, rule.scores)

    def find_modes(self, tolerance: float) -> tuple[Array, Array]:
        """Return each group's posterior mode and standard deviation, each (groups, 1).

        By Newton's method in a bracket, as the mode lies within the size of the slope from any
        point.
        """
        u = np.zeros((len(self.w), 1))
        low, high, last = u - np.inf, u + np.inf, u + np.inf
        for _ in range(200):
            z = self._shift(u)
            scores = self.response.losses(z, self.y)[1]
            slope = self._slopes(u, scores)
            curvature = 1 + self.sd**2 * self.total(self.response.curvatures(z, self.y, scores)[0])
            step, width = slope / curvature, curvature**-0.5
            if not (moving := np.abs(step) > tolerance * width).any():
                break
            low = np.maximum(low, u + np.minimum(slope, 0))
            high = np.minimum(high, u + np.maximum(slope, 0))
            sound = (low <= u + step) & (u + step <= high) & (np.abs(step) < 0.7 * last)
            step = np.where(sound | ~moving, step, (low + high) / 2 - u)
            u, last = u + step, np.abs(step)
        return u + step, width

    def choose_rule(self) -> Rule:
        """Return a trapezoid rule that is accurate for every group of the batch."""
        mode, width = self.find_modes(0.05)
        floor, reach = self._evaluate(mode)[0] - _FALL, np.sqrt(2 * _FALL) * np.array([-1, 1])
        ends = mode + reach * width
        for _ in range(2):  # on a concave function, Newton's method lands outside the true ends
            logs, scores = self._evaluate(ends)
            ends = (ends - (logs - floor) / self._slopes(ends, scores)).clip(
                *(mode + reach).T[..., None]
            )
        lengths = ends[:, 1:] - ends[:, :1]
        spacing = np.minimum(0.62 * width, 0.55 / max(abs(self.sd), 0.1))
        half = int(np.nan_to_num(lengths / spacing).max().clip(8, 4_000) / 2) + 1
        for _ in range(6):
            nodes = ends[:, :1] + lengths * np.linspace(0, 1, 2 * half + 1)
            logs, scores = self._evaluate(nodes)
            shares = np.exp(logs - (top := logs.max(axis=1, keepdims=True)))
            shares /= (total := shares.sum(axis=1, keepdims=True))
            if not np.abs(2 * shares[:, ::2].sum(axis=1) - 1).max() > _HALVES_AGREE:
                area = total * lengths / (2 * half * np.sqrt(2 * np.pi))
                return Rule(top + np.log(area), nodes, shares, scores)
            half += half // 2
        return Rule(top - np.inf, nodes, shares, scores)
