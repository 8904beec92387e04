"""Expectation propagation (Minka, 2001; Hall and others, 2020), for any random effects.

Each row's likelihood in its log-odds η is replaced by a Gaussian *site*, exp(νη − τη²/2), with the
precision τ and the shift ν. The posterior of the effects is then Gaussian. Let η have the mean m
and the variance v under it. One *sweep* updates every site in three steps:

1. The *cavity* is the posterior without the row's site. It has the variance v₋ = v/(1 − τv), and
   the mean m₋ = m − v₋(ν − τm).
2. The *tilted* distribution is the cavity times the row's true likelihood. Let −g and −h be the
   first and second derivatives of the log of its mass with respect to m₋.
3. The new site gives the posterior the tilted mean and variance: τ = h/(1 − v₋h), and
   ν = (m₋h − g)/(1 − v₋h).

Laplace's method matches only the mode and the curvature there. Where the sites have settled, the
gradient of the likelihood can be taken with them held.
"""

from collections.abc import Iterator
from functools import cache
from itertools import islice, tee
from typing import NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.responses.response import CumulativeLogit
from logitkit.features.multilevel.pieces import Piece, Posterior
from logitkit.features.multilevel.structure import Structure

SPACING = 1.1  # in log-odds, of the nodes over a row's cavity
_MOST_SWEEPS = 150
_FIRST_PRECISION = 0.2  # of a site with no history: near the most that a binary row can have
_LEAST_PRECISION = 0.05  # against which a change in a weak site is measured
_TINY = 1e-12  # keeps a precision or a variance positive
_WIDEST_CAVITY = 60  # the standard deviation past which no more nodes are added
_BATCH = 2**15  # rows times nodes, so that the arrays stay in the cache
_DIFFERENCE_STEP = 1e-4  # in a parameter, for the Hessian
_DIFFERENCE_TOLERANCE = 1e-3  # the relative error that is left in a row of the Hessian
_DIFFERENCE_SWEEPS = 40


class PieceModel(NamedTuple):
    """The rows of one piece, at some values of the parameters."""

    piece: Piece
    structure: Structure
    response: CumulativeLogit
    fixed: Array  # (rows,): the log-odds without the random effects
    entries: Array  # of Λ
    spacing: float  # of the nodes over a cavity

    @property
    def loadings(self) -> Array:
        """Return Λᵀz, which is what each element of u multiplies, shape (effects, rows)."""
        return np.asarray(self.structure.build_factor(self.entries).T @ self.piece.z)


class Sweep(NamedTuple):
    """The posterior at some sites, and the better sites that it leads to."""

    loss: float
    scores: Array  # (1 + thresholds + entries, rows): in η, the thresholds and Λ, for unit weights
    curvatures: Array  # (1 + thresholds, rows): the response's, scaled so that the first is τ
    posterior: Posterior
    means: Array  # (effects, rows): of each row's elements of u
    covariances: Array  # (effects, effects, rows)
    sites: Array  # (2, rows): the new τ and ν
    change: float  # the greatest relative change of a site


class _Tilted(NamedTuple):
    """Moments under each row's tilted distribution."""

    log_mass: Array  # (rows,): the log of the likelihood, averaged over the cavity
    scores: Array  # (1 + thresholds, rows): the means of the loss's derivatives
    curvatures: Array  # (1 + thresholds, rows): the means of their derivatives in η
    score_variance: Array  # (rows,): of the derivative in η


@cache
def find_normal_rule(points: int) -> tuple[Array, Array]:
    """Return the nodes and weights of Gauss–Hermite's rule for a standard normal."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return nodes, weights / weights.sum()


def _sweep(model: PieceModel, sites: Array) -> Sweep:
    """Return the posterior at these sites, and the next sites, by the module's three steps.

    A row of weight w above 1 is w copies, each with this site. One of a smaller weight is a single
    copy, whose likelihood is raised to the power w.
    """
    piece, structure, loadings = model.piece, model.structure, model.loadings
    site_precision, site_shift = sites
    power, copies = piece.w.clip(max=1), piece.w.clip(min=1)

    posterior = Posterior(piece, loadings, copies * site_precision)
    u = posterior.compute_means(copies * (site_shift - site_precision * model.fixed))
    covariances = posterior.compute_covariances()
    covariance_with_eta = np.einsum("ijn,jn->in", covariances, loadings)
    random_part = (loadings * u).sum(axis=0)
    mean = model.fixed + random_part
    variance = (covariance_with_eta * loadings).sum(axis=0).clip(0)

    site_slope = site_shift - site_precision * mean  # of the site's log, at the posterior mean
    cavity_variance = variance / (1 - site_precision * variance).clip(_TINY)
    cavity_mean = mean - cavity_variance * site_slope

    tilted = _tilt(model, cavity_mean, cavity_variance, power)
    gradient = power * tilted.scores[0]
    curvature = power * tilted.curvatures[0] - power**2 * tilted.score_variance
    curvature = curvature.clip(_TINY, 0.999 / (cavity_variance + _TINY))  # so that τ is finite
    new_sites = np.array([curvature, cavity_mean * curvature - gradient])
    new_sites /= 1 - cavity_variance * curvature
    new_slope = new_sites[1] - new_sites[0] * mean
    changes = np.abs(new_sites[0] - site_precision) + np.abs(new_slope - site_slope)

    # Each row's tilted mass over its site's mass, with its part in the Gaussian's exponent.
    log_ratio = np.log1p(site_precision * cavity_variance) + cavity_variance * site_slope**2
    by_row = tilted.log_mass + (log_ratio - site_slope * random_part) / 2
    # With the sites held, the loss's derivatives are posterior means of the sites' own.
    scores = np.vstack([-site_slope / power, tilted.scores[1:]])
    times_u = (site_precision * covariance_with_eta - site_slope * u) / power
    in_entries = piece.z[structure.rows] * times_u[structure.columns]
    return Sweep(
        loss=posterior.log_determinant / 2 - float(copies @ by_row),
        scores=np.vstack([scores, in_entries]),
        curvatures=tilted.curvatures * (site_precision / power / (tilted.curvatures[0] + 1e-300)),
        posterior=posterior,
        means=u,
        covariances=covariances,
        sites=new_sites,
        change=float((changes / (site_precision + _LEAST_PRECISION)).max()),
    )


def _choose_rule(sd: float, spacing: float) -> tuple[Array, Array]:
    """Return a rule for a standard normal, on which a row's likelihood turns within 1 / `sd`. Where
    that is sharp, the trapezoid rule needs fewer nodes than Gauss–Hermite's."""
    if sd < 1.4 * spacing:
        return find_normal_rule(int(6 + 7 * (sd / spacing) ** 2))
    half = int(7 * sd / spacing)  # out to seven standard deviations
    nodes = np.arange(-half, half + 1) * spacing / sd
    weights = np.exp(-nodes * nodes / 2)
    return nodes, weights / weights.sum()


def _tilt(model: PieceModel, cavity_mean: Array, cavity_variance: Array, power: Array) -> _Tilted:
    """Return the moments under each row's cavity times its likelihood, by quadrature."""
    widest = min(float(np.nan_to_num(cavity_variance).max()) ** 0.5, _WIDEST_CAVITY)
    nodes, weights = _choose_rule(widest, model.spacing)
    response, step, parts = model.response, _BATCH // len(nodes), []
    for start in range(0, len(cavity_mean), step):
        rows = slice(start, start + step)
        log_odds = (cavity_mean[rows] + np.outer(nodes, np.sqrt(cavity_variance[rows])))[None]
        y = model.piece.y[rows]
        losses, scores = response.losses(log_odds, y)
        least_loss = losses.min(axis=0)  # taken out, so that nothing underflows
        shares = np.exp((least_loss - losses) * power[rows]) * weights[:, None]
        mass = shares.sum(axis=0)
        shares /= mass
        mean_scores = np.einsum("sqn,qn->sn", scores, shares)
        mean_square = np.einsum("qn,qn,qn->n", scores[0], scores[0], shares)
        parts.append(
            _Tilted(
                log_mass=np.log(mass) - least_loss * power[rows],
                scores=mean_scores,
                curvatures=np.einsum(
                    "sqn,qn->sn", response.curvatures(log_odds, y, scores), shares
                ),
                score_variance=mean_square - mean_scores[0] ** 2,
            )
        )
    return _Tilted(*(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)))


def _iterate(model: PieceModel, sites: Array) -> Iterator[Sweep]:
    """Yield sweeps without end. All the sites move at once, which can overshoot. So the share of
    the way that they move is halved when the change grows, and recovers when it shrinks."""
    damping, last_change = 1.0, np.inf
    while True:
        sweep = _sweep(model, sites)
        yield sweep
        damping = min(1.3 * damping, 1) if sweep.change < last_change else max(damping / 2, 0.05)
        sites = sites + damping * (sweep.sites - sites)
        last_change = sweep.change


def propagate(model: PieceModel, tolerance: float) -> Sweep:
    """Return the sweep at which the sites have settled. If they do not, its loss is infinite.

    It starts from the piece's last sites. Failing that, each site starts with the slope of its
    row's likelihood at the fixed log-odds.
    """
    piece = model.piece
    slope = model.response.losses(model.fixed[None], piece.y)[1][0]
    precision = np.full(len(slope), _FIRST_PRECISION)
    cold = np.array([precision, precision * model.fixed - slope]) * piece.w.clip(max=1)
    for start in [cold] if piece.sites is None else [piece.sites, cold]:
        for sweep in islice(_iterate(model, start), _MOST_SWEEPS):
            if sweep.change < tolerance:
                piece.sites = sweep.sites
                return sweep
            if not np.isfinite(sweep.change):
                break
    return sweep._replace(loss=np.inf)


def differentiate_gradient(model: PieceModel, settled: Sweep, x: Array) -> Array:
    """Return the Hessian, from how the gradient moves as the sites settle again after a small step
    in each parameter. Holding the sites would overstate the information in short groups."""
    width, cuts, weights = x.shape[1], len(model.response.thresholds), model.piece.w
    count = width + cuts + len(model.entries)

    def trace_gradients(at: PieceModel) -> Iterator[Array]:
        """Yield the gradient after each sweep from the settled sites."""
        for sweep in _iterate(at, settled.sites):
            yield np.append((weights * sweep.scores[0]) @ x, sweep.scores[1:] @ weights)

    rows = []
    # The same sweeps without the step cancel what the sites had yet to move.
    for step, unmoved in zip(
        _DIFFERENCE_STEP * np.eye(count), tee(trace_gradients(model), count), strict=True
    ):
        in_b, in_thresholds, in_entries = np.split(step, [width, width + cuts])
        response = model.response.with_thresholds(model.response.thresholds + in_thresholds)
        assert isinstance(response, CumulativeLogit)
        moved = model._replace(
            response=response, fixed=model.fixed + x @ in_b, entries=model.entries + in_entries
        )
        pairs = islice(zip(trace_gradients(moved), unmoved, strict=True), _DIFFERENCE_SWEEPS)
        rows.append(_find_limit((after - before) / _DIFFERENCE_STEP for after, before in pairs))
    return np.asarray((np.array(rows) + np.transpose(rows)) / 2)


def _find_limit(sequence: Iterator[Array]) -> Array:
    """Return the first term of a sequence that is close to its limit. Its changes are taken to
    shrink geometrically, so that those yet to come add up to change × rate / (1 − rate)."""
    term, change = next(sequence), 0.0
    for next_term in sequence:
        last_change, change = change, np.abs(next_term - term).max()
        term = next_term
        rate = min(change / last_change, 0.9) if last_change else 0.3
        if change * rate / (1 - rate) <= _DIFFERENCE_TOLERANCE * np.abs(term).max():
            break
    return term


def approximate_hessian(model: PieceModel, sweep: Sweep, x: Array) -> Array:
    """Return a Hessian that is good enough to steer by, without the thresholds' own term.

    With the sites held, the model is a linear mixed one. The fixed parameters have its information,
    XᵀTX less the part that the random effects explain. The entries of Λ have its average
    information (Gilmour, Thompson and Cullis, 1995), which is half the same form in their working
    variates. The two sets are taken to be orthogonal.
    """
    piece, rows, columns = model.piece, model.structure.rows, model.structure.columns
    curvatures = sweep.curvatures * piece.w
    residuals = -sweep.scores[0] * piece.w
    group_totals = np.array(
        [
            np.bincount(codes, residuals * z)[codes]
            for codes, z in zip(piece.codes, piece.z, strict=True)
        ]
    )
    # The derivative of the rows' covariance ZΛΛᵀZᵀ in each entry, times the residuals.
    variates = piece.z[rows] * sweep.means[columns] + model.loadings[columns] * group_totals[rows]
    by_parameter = np.vstack([x.T * curvatures[0], curvatures[1:], variates * curvatures[0]])
    width, fixed = x.shape[1], len(by_parameter) - len(rows)
    hessian = np.zeros((len(by_parameter),) * 2)
    hessian[:fixed, :width] = by_parameter[:fixed] @ x
    hessian[:width, width:fixed] = hessian[width:fixed, :width].T
    hessian[width:fixed, width:fixed] = -np.diag(curvatures[1:].sum(axis=1))
    hessian[fixed:, fixed:] = by_parameter[fixed:] @ variates.T
    hessian -= sweep.posterior.explain(by_parameter)
    hessian[:fixed, fixed:] = 0
    hessian[fixed:, :fixed] = 0
    # Near σ = 0 the loss is linear in σ², so its curvature in σ is its slope over σ.
    slope_over_sd = (sweep.scores[-len(rows) :] @ piece.w) / (model.entries + 1e-300)
    near_zero = np.diag(slope_over_sd.clip(0) * model.structure.is_diagonal)
    hessian[fixed:, fixed:] = hessian[fixed:, fixed:] / 2 + near_zero
    return hessian
