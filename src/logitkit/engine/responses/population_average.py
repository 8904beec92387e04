"""Probabilities averaged over normal random effects, as for a row of a new group.

The average at each cut is no longer linear on the logit scale, so the odds are not proportional.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.responses.binary import Binary, softplus
from logitkit.engine.responses.response import CumulativeLogit, Distribution

# The narrowest gap between the log-odds at two cuts, so that every class has a finite log.
_NARROWEST_GAP = 1e-300

# The quadrature's step in u. Where the standard deviation is above 1, it is the step in sd × u.
_STEP = 0.7

# The step shrinks no further past this standard deviation, which bounds the number of nodes.
_GREATEST_RESOLVED_SD = 200

# The nodes reach this far from the mode of the standard normal.
_REACH = 8

# For a rare outcome the integrand peaks near u = sd, so they reach further by sd, up to this much.
_GREATEST_EXTRA_REACH = 4

# Log-odds are taken as no further from 0 than this, so that the average does not underflow.
_GREATEST_LOG_ODDS = 600

# The cap on an exponent, which keeps the odds at a node finite.
_GREATEST_EXPONENT = 300

# The size of the (nodes, rows) arrays that are worked on at once.
_CHUNK_ENTRIES = 2**15


@dataclass
class NonProportional(Distribution):
    """Ordered classes with a linear predictor for each cut: z[k] = logit P(Y > k)."""

    classes: int

    def _log_probabilities(self, z: Array) -> Array:
        """Return log(σ(a) σ(−b) (1 − e^(b − a))) for each class, as in `ordinal`, where a and b are
        the log-odds at its cuts. The shape is (classes, rows)."""
        logs = np.zeros((self.classes, z.shape[1]))
        logs[1:] -= softplus(-z)[0]
        logs[:-1] -= softplus(z)[0]
        logs[1:-1] += np.log(-np.expm1(np.minimum(np.diff(z, axis=0), -_NARROWEST_GAP)))
        return logs

    def _slopes(self, z: Array, y: Array, log_divisor: Array) -> Array:
        """Return the derivatives in z of the probabilities of classes y, over exp(`log_divisor`).

        As p_y = σ(z[y − 1]) − σ(z[y]), they are the logistic density at the cut below the class,
        minus the density at the cut above it, and 0 at the other cuts.
        """
        cuts = np.arange(len(z))[:, None]
        signs = (cuts == y - 1.0) * 1.0 - (cuts == y)
        log_densities = -softplus(z)[0] - softplus(-z)[0]
        return np.asarray(signs * np.exp(np.where(signs, log_densities - log_divisor, 0)))

    def probabilities(self, z: Array) -> Array:
        return np.asarray(np.exp(self._log_probabilities(z)))

    def class_log_odds(self, z: Array, c: int) -> tuple[Array, Array]:
        logs = self._log_probabilities(z)
        log_rest = np.logaddexp.reduce(np.delete(logs, c, axis=0))
        # The derivative of logit p is that of p over p(1 − p).
        return logs[c] - log_rest, self._slopes(z, np.array([c]), logs[c] + log_rest)

    def splits(self, z: Array, y: Array) -> Iterator[tuple[Array, Array]]:
        return ((log_odds, y > k) for k, log_odds in enumerate(z))

    def losses(self, z: Array, y: Array) -> tuple[Array, Array]:
        observed = self._log_probabilities(z)[y, np.arange(len(y))]
        return -observed, -self._slopes(z, y, observed)


@dataclass(frozen=True)
class PopulationAverage:
    """A response whose probabilities are averaged over the random effects.

    Attributes:
        response: The response given the effects.
        sd: The standard deviation of the effects' part in each row's log-odds.
        rates: The derivatives of `sd` in the effects' parameters, shape (parameters, rows).
    """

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
    """Return logit E[σ(z + sd u)] for a standard normal u, and its derivatives in z and in sd,
    shape (3, rows).

    The result is an odd function of z. It is therefore computed at −|z|, where the average is at
    most ½ and keeps its digits, and then reflected.
    """
    nodes, weights = _make_trapezoid_rule(float(sd.max(initial=0)))
    rare_log_odds = -np.abs(z).clip(max=_GREATEST_LOG_ODDS)
    averages = np.zeros((3, len(z)))  # of σ, σ′ and uσ′
    chunk = max(_CHUNK_ENTRIES // len(nodes), 1)
    for start in range(0, len(z), chunk):
        rows = slice(start, start + chunk)
        log_odds = np.outer(nodes, sd[rows]) + rare_log_odds[rows]
        odds = np.exp(log_odds.clip(max=_GREATEST_EXPONENT))
        one_plus_odds = 1 + odds
        p = odds / one_plus_odds
        averages[0, rows] = weights @ p
        averages[1:, rows] = [weights, weights * nodes] @ (p / one_plus_odds)
    mean, in_z, in_sd = averages
    sign = np.where(z > 0, -1, 1)
    variance = mean * (1 - mean)
    logit = np.log(mean) - np.log1p(-mean)
    return np.array([sign * logit, in_z / variance, sign * in_sd / variance])


def _make_trapezoid_rule(greatest_sd: float) -> tuple[Array, Array]:
    """Return equally spaced nodes and their weights, for a mean over a standard normal u."""
    sd = min(greatest_sd, _GREATEST_RESOLVED_SD)
    step = _STEP / max(sd, 1)
    per_side = int((_REACH + min(sd, _GREATEST_EXTRA_REACH)) / step)
    nodes = np.arange(-per_side, per_side + 1) * step
    return nodes, np.exp(-nodes * nodes / 2) * step / np.sqrt(2 * np.pi)
