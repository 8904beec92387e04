"""Expectation propagation (Minka, 2001; Hall and others, 2020), for any random effects.

Each row's likelihood is replaced by a Gaussian *site*, exp(νη − τη²/2) in its linear predictor η.
The site is chosen so that the posterior mean and variance of η are the same as with the row's own
likelihood in its place. Laplace's method matches only the mode and the curvature there.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice, tee
from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.responses.response import CumulativeLogit
from logitkit.features.multilevel.marginal import Structure
from logitkit.features.multilevel.pieces import Piece, Posterior

SPACING = 1.1  # in log-odds, of the nodes over a row's linear predictor
_SWEEPS = 150


class Given(NamedTuple):
    """A piece at some parameters: the `fixed` part of its linear predictors, and Λ's `entries`."""

    piece: Piece
    structure: Structure
    response: CumulativeLogit
    fixed: Array
    entries: Array
    spacing: float

    @property
    def loadings(self) -> Array:
        """Return what each element of u multiplies, (effects, rows)."""
        return np.asarray(self.structure.build_factor(self.entries).T @ self.piece.z)


class Sweep(NamedTuple):
    """The posterior at some sites, and the better `sites`, (τ and ν, rows), that it leads to.

    `scores` are for unit weights: in η, the thresholds and Λ. `curvatures` are the response's,
    scaled so that the first is τ."""

    loss: float
    scores: Array
    curvatures: Array
    posterior: Posterior
    means: Array
    covariances: Array
    sites: Array
    change: float


@cache
def find_normal_rule(points: int) -> tuple[Array, Array]:
    """Return the nodes and weights of Gauss–Hermite's rule for a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return nodes, weights / weights.sum()


def _sweep(given: Given, sites: Array) -> Sweep:
    """A row of weight w is w copies, each with this site; or one, with its likelihood to a
    power."""
    piece, structure, a, (tau, nu) = given.piece, given.structure, given.loadings, sites
    power, copies = piece.w.clip(max=1), piece.w.clip(min=1)
    posterior = Posterior(piece, a, copies * tau)
    u = posterior.compute_means(copies * (nu - tau * given.fixed))
    covariances = posterior.compute_covariances()
    random, with_eta = (a * u).sum(axis=0), np.einsum("ijn,jn->in", covariances, a)
    mean, variance = given.fixed + random, (with_eta * a).sum(axis=0).clip(0)
    pull = nu - tau * mean
    # The cavity is the posterior without one copy's site.
    spread = variance / (1 - tau * variance).clip(1e-12)
    centre = mean - spread * pull
    log_mass, scores, curvatures, score_variance = _tilt(given, centre, spread, power)
    bend = (power * curvatures[0] - power**2 * score_variance).clip(1e-12, 0.999 / (spread + 1e-12))
    new = np.array([bend, centre * bend - power * scores[0]]) / (1 - spread * bend)
    by_row = log_mass + (np.log1p(tau * spread) + spread * pull**2 - pull * random) / 2
    scores[0] = -pull / power
    in_factor = piece.z[structure.rows] * ((tau * with_eta - pull * u) / power)[structure.columns]
    moved = np.abs(new[0] - tau) + np.abs(new[1] - new[0] * mean - pull)
    return Sweep(
        posterior.log_determinant / 2 - float(copies @ by_row),
        np.vstack([scores, in_factor]),
        curvatures * (tau / power / (curvatures[0] + 1e-300)),
        posterior,
        u,
        covariances,
        new,
        float((moved / (tau + 0.05)).max()),
    )


def _choose_rule(sd: float, spacing: float) -> tuple[Array, Array]:
    """Return a rule for a standard normal, on which a row's likelihood turns within 1 / `sd`. Where
    that is sharp, the trapezoid rule needs fewer nodes than Gauss–Hermite's."""
    if sd < 1.4 * spacing:
        return find_normal_rule(int(6 + 7 * (sd / spacing) ** 2))
    half = int(7 * sd / spacing)
    nodes = np.arange(-half, half + 1) * spacing / sd
    weights = np.exp(-nodes * nodes / 2)
    return nodes, weights / weights.sum()


def _tilt(given: Given, centre: Array, spread: Array, power: Array) -> tuple[Array, ...]:
    """Return the log of each row's likelihood averaged over its cavity; and under their product,
    the means of the scores and of the curvatures, and the variance of the score in η."""
    nodes, weights = _choose_rule(min(float(np.nan_to_num(spread).max()) ** 0.5, 60), given.spacing)
    response, step, parts = given.response, 2**15 // len(nodes), []
    for rows in (slice(start, start + step) for start in range(0, len(centre), step)):
        z, y = (centre[rows] + np.outer(nodes, np.sqrt(spread[rows])))[None], given.piece.y[rows]
        losses, scores = response.losses(z, y)
        least = losses.min(axis=0)
        shares = np.exp((least - losses) * power[rows]) * weights[:, None]
        shares /= (mass := shares.sum(axis=0))
        means = np.einsum("sqn,qn->sn", scores, shares)
        curvatures = np.einsum("sqn,qn->sn", response.curvatures(z, y, scores), shares)
        variance = np.einsum("qn,qn,qn->n", scores[0], scores[0], shares) - means[0] ** 2
        parts.append((np.log(mass) - least * power[rows], means, curvatures, variance))
    return tuple(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))


def _iterate(given: Given, sites: Array) -> Iterator[Sweep]:
    """Yield sweeps without end. All sites move at once, and less far where that overshoots."""
    share, last = 1.0, np.inf
    while True:
        yield (sweep := _sweep(given, sites))
        share = min(1.3 * share, 1) if sweep.change < last else max(share / 2, 0.05)
        sites, last = sites + share * (sweep.sites - sites), sweep.change


def propagate(given: Given, tolerance: float) -> Sweep:
    """Return the sweep at which the sites have settled. If they do not, its loss is infinite."""
    piece = given.piece
    slope = given.response.losses(given.fixed[None], piece.y)[1][0]
    cold = np.array([0.2 + 0 * slope, 0.2 * given.fixed - slope]) * piece.w.clip(max=1)
    for start in [cold] if piece.sites is None else [piece.sites, cold]:
        for sweep in islice(_iterate(given, start), _SWEEPS):
            if sweep.change < tolerance:
                piece.sites = sweep.sites
                return sweep
            if not np.isfinite(sweep.change):
                break
    return sweep._replace(loss=np.inf)


def _sum_gradient(scores: Array, w: Array, x: Array) -> Array:
    return np.append((w * scores[0]) @ x, scores[1:] @ w)


def differentiate_gradient(given: Given, settled: Sweep, x: Array) -> Array:
    """Return the Hessian, from how the gradient moves as the sites settle again after a small step
    in each parameter. Holding the sites would overstate the information in short groups."""
    width, cuts, w, step = x.shape[1], len(given.response.thresholds), given.piece.w, 1e-4
    count = width + cuts + len(given.entries)

    def trace_gradients(at: Given) -> Iterator[Array]:
        return (_sum_gradient(each.scores, w, x) for each in _iterate(at, settled.sites))

    rows = []
    # The same sweeps without the step cancel what the sites had yet to move.
    for k, unmoved in enumerate(tee(trace_gradients(given), count)):
        b, thresholds, entries = np.split(step * np.eye(1, count, k)[0], [width, width + cuts])
        response = given.response.with_thresholds(given.response.thresholds + thresholds)
        assert isinstance(response, CumulativeLogit)
        moved = given._replace(
            response=response, fixed=given.fixed + x @ b, entries=given.entries + entries
        )
        pairs = zip(trace_gradients(moved), unmoved, strict=True)
        estimates = ((after - before) / step for after, before in islice(pairs, 40))
        row, change = next(estimates), 0.0
        for better in estimates:
            last, change, row = change, np.abs(better - row).max(), better
            rate = min(change / last, 0.9) if last else 0.3
            if change * rate / (1 - rate) <= 1e-3 * np.abs(row).max():  # what is yet to come
                break
        rows.append(row)
    return np.asarray((np.array(rows) + np.transpose(rows)) / 2)


def approximate_hessian(given: Given, sweep: Sweep, x: Array) -> Array:
    """Return a Hessian that is good enough to steer by, without the thresholds' own term: that with
    the sites held, and for Λ the average information (Gilmour, Thompson and Cullis, 1995)."""
    piece, (_, _, rows, columns) = given.piece, given.structure
    curvatures, pulls = sweep.curvatures * piece.w, -sweep.scores[0] * piece.w
    totals = [np.bincount(at, pulls * z)[at] for at, z in zip(piece.codes, piece.z, strict=True)]
    variates = (
        piece.z[rows] * sweep.means[columns] + given.loadings[columns] * np.array(totals)[rows]
    )
    by_parameter = np.vstack([x.T * curvatures[0], curvatures[1:], variates * curvatures[0]])
    width, k = x.shape[1], len(by_parameter) - len(rows)
    hessian = np.zeros((len(by_parameter),) * 2)
    hessian[:k, :width] = by_parameter[:k] @ x
    hessian[:width, width:k] = hessian[width:k, :width].T
    hessian[width:k, width:k] = -np.diag(curvatures[1:].sum(axis=1))
    hessian[k:, k:] = by_parameter[k:] @ variates.T
    hessian -= sweep.posterior.explain(by_parameter)
    hessian[:k, k:], hessian[k:, :k] = 0, 0
    # Near a variance of 0, the curvature is all from its being a square.
    squared = (sweep.scores[-len(rows) :] @ piece.w) / (given.entries + 1e-300)
    hessian[k:, k:] = hessian[k:, k:] / 2 + np.diag(squared.clip(0) * given.structure.is_diagonal)
    return hessian
