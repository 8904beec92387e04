"""Probabilities averaged over normal random effects, as for a row of a new group.

The average at each cut is no longer linear on the logit scale, so the odds are not proportional.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.responses.binary import Binary, softplus
from logitkit.engine.responses.response import CumulativeLogit, Distribution


@dataclass
class NonProportional(Distribution):
    """Ordered classes with a linear predictor for each cut: z[k] = logit P(Y > k)."""

    classes: int

    def _log_probabilities(self, z: Array) -> Array:
        """Return (classes, rows), as products like `Ordinal`'s, and never as differences."""
        logs = np.zeros((self.classes, z.shape[1]))
        logs[1:] -= softplus(-z)[0]
        logs[:-1] -= softplus(z)[0]
        logs[1:-1] += np.log(-np.expm1(np.minimum(np.diff(z, axis=0), -1e-300)))
        return logs

    def _slopes(self, z: Array, y: Array, log_divisor: Array) -> Array:
        """Return the derivatives in z of the probabilities of classes y, over a divisor."""
        cuts = np.arange(len(z))[:, None]
        signs = (cuts == y - 1.0) * 1.0 - (cuts == y)
        log_densities = -softplus(z)[0] - softplus(-z)[0]
        return np.asarray(signs * np.exp(np.where(signs, log_densities - log_divisor, 0)))

    def probabilities(self, z: Array) -> Array:
        return np.asarray(np.exp(self._log_probabilities(z)))

    def class_log_odds(self, z: Array, c: int) -> tuple[Array, Array]:
        logs = self._log_probabilities(z)
        rest = np.logaddexp.reduce(np.delete(logs, c, axis=0))
        return logs[c] - rest, self._slopes(z, np.array([c]), logs[c] + rest)

    def splits(self, z: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        return ((log_odds, y > k) for k, log_odds in enumerate(z))

    def losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        observed = self._log_probabilities(z)[y, np.arange(len(y))]
        return -observed, -self._slopes(z, y, observed)


@dataclass(frozen=True)
class PopulationAverage:
    """The `response`, averaged over effects whose sum has the standard deviation `sd` in each row.
    `rates`, (parameters, rows), has the derivatives of that."""

    response: CumulativeLogit
    sd: Array
    rates: Array

    @property
    def at_cuts(self) -> Distribution:
        """Return the distribution whose linear predictors are the log-odds at the cuts."""
        classes = self.response.classes
        return Binary(2) if classes == 2 else NonProportional(classes)

    def cut_log_odds(self, z: Array) -> Array:
        """Return the log-odds of the average at each cut, and their derivatives in z and in the
        standard deviation, shape (3, cuts, rows)."""
        conditional = z - self.response.cuts[:, None]
        sd = np.broadcast_to(self.sd, conditional.shape).ravel()
        return _average_logit(conditional.ravel(), sd).reshape(3, *conditional.shape)

    def probabilities(self, z: Array) -> Array:
        """Return each class's average probability, shape (classes, rows)."""
        return self.at_cuts.probabilities(self.cut_log_odds(z)[0])

    def class_log_odds(self, z: Array, c: int) -> tuple[Array, Array]:
        """Return the log-odds of class c's average probability, (rows,), and their derivatives in
        z, the thresholds and the effects' parameters, along the first axis."""
        at_cuts, in_z, in_sd = self.cut_log_odds(z)
        log_odds, slopes = self.at_cuts.class_log_odds(at_cuts, c)
        by_cut = slopes * in_z
        in_effects = (slopes * in_sd).sum(axis=0) * self.rates
        return log_odds, np.vstack([by_cut.sum(axis=0), -by_cut[1:], in_effects])


def _average_logit(z: Array, sd: Array) -> Array:
    """Return logit E[sigmoid(z + sd u)] for a standard normal u, and its derivatives in z and sd,
    shape (3, rows). It is by the trapezoid rule, for the rarer outcome so as to keep its digits."""
    widest = min(float(sd.max(initial=0)), 200)
    step, low = 0.7 / max(widest, 1), -np.abs(z).clip(max=600)
    count = int((8 + min(widest, 4)) / step)
    nodes, sums = np.arange(-count, count + 1) * step, np.zeros((3, len(low)))
    weights = np.exp(-nodes * nodes / 2) * step / np.sqrt(2 * np.pi)
    run = max(2**15 // len(nodes), 1)
    for rows in (slice(start, start + run) for start in range(0, len(low), run)):
        odds = np.exp((np.outer(nodes, sd[rows]) + low[rows]).clip(max=300))
        total = 1 + odds
        p = odds / total
        sums[0, rows] = weights @ p
        sums[1:, rows] = [weights, weights * nodes] @ (p / total)
    p, side = sums[0], np.where(z > 0, -1, 1)
    variance = p * (1 - p)
    log_odds = np.log(p) - np.log1p(-p)
    return np.array([side * log_odds, sums[1] / variance, side * sums[2] / variance])
