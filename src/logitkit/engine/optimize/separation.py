"""Prove that a finite estimate exists, or find the direction that proves that none does."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.margins import LOOSE, Margins
from logitkit.engine.responses.response import compute_log_odds

_SIGNS_UP_TO = 60  # separating dimensions, past which a program for each term takes too long


class Undecided(ArithmeticError):
    """A linear program failed, so separation is neither shown nor ruled out."""


def is_finite(likelihood: Likelihood, point: Point, curvature: Factored) -> bool:
    """Return whether the maximum-likelihood estimate is proved finite, by Stiemke's lemma. The
    probabilities that a full Newton step predicts, to first order, balance the gradient exactly. If
    they are all still positive, no direction separates the classes."""
    if curvature.least_pivot < 1e-13:  # the step has no digits to trust in some direction
        return False
    step = -(curvature.root @ point.gradient) @ curvature.root
    (response, b), (along, change) = likelihood.unpack(point.theta), likelihood.unpack(step)
    if np.abs(step) @ likelihood.magnitudes < 0.25 and not len(response.thresholds):
        return True

    def halved(block: Block[Matrix]) -> int:
        """How many probabilities the step would take more than half of."""
        rates = response.rates(
            compute_log_odds(block, b), block.y, block.x.times(change), along.thresholds
        )
        return int(np.count_nonzero(~(rates > -0.5)))

    return not likelihood.blocks.reduce(halved)


class Cone:
    """The directions within the span of `axes` that leave no margin negative.

    A linear program over it holds only the constraints that have been violated so far.
    """

    def __init__(self, margins: Margins, axes: Array) -> None:
        self.margins, self.axes = margins, axes
        self.cuts = np.empty((0, len(axes)))

    def farthest(self, aim: Array) -> Array:
        """Return the direction that goes farthest along `aim`; zeros if none goes along it at all.

        Raises Undecided where that cannot be told.
        """
        along = self.axes @ aim
        along = along / np.linalg.norm(along)
        for _ in range(200):
            best = self._within_cuts(along)
            if along @ best < 1e-7:
                return np.zeros_like(aim)
            direction: Array = best @ self.axes
            cuts = self.margins.violated(direction, 100 + 2 * len(along)) @ self.axes.T
            if not len(cuts):
                return direction
            self.cuts = np.vstack([self.cuts, cuts / np.linalg.norm(cuts, axis=1)[:, None]])
        raise Undecided

    def _within_cuts(self, along: Array) -> Array:
        from scipy.optimize import linprog

        limits, options = np.zeros(len(self.cuts)), {"primal_feasibility_tolerance": 1e-10}
        for method in ("highs-ds", "highs-ipm"):
            program = linprog(
                -along, -self.cuts, limits, bounds=(-1, 1), method=method, options=options
            )
            if program.status == 0:
                return np.asarray(program.x)
        raise Undecided


@dataclass(frozen=True)
class Separation:
    """`direction` separates as many rows as can be. The `axes` span the directions that do."""

    complete: bool
    rows: int
    direction: Array
    axes: Array

    def moves(self, functions: Array) -> bool:
        """Return whether any of these linear functions changes along a separating direction."""
        along = functions[:, : len(self.direction)] @ self.axes.T
        return bool(np.abs(along).max(initial=0) >= 1e-7)

    def project(self, terms: Array) -> tuple[Array, Array, Array, Array]:
        """Return these functions and the axes, both cleaned of what plays no part; the scale of
        each function along the axes; and whether it changes along them."""
        axes = np.where(np.abs(self.axes) > 1e-10, self.axes, 0)
        terms = terms[:, : len(self.direction)]  # a mixed model's last parameter takes no part
        lengths = np.linalg.norm(np.abs(terms) @ np.abs(axes).T, axis=1)
        return terms, axes, lengths, np.linalg.norm(terms @ axes.T, axis=1) > 1e-7 * lengths

    def unbounded(self, terms: Array) -> Array:
        """Return which linear functions of the parameters, as rows, have no finite estimate."""
        return self.project(terms)[-1]


class Proof(NamedTuple):
    """A separation, with the rows that it was found in."""

    separation: Separation
    margins: Margins

    def find_signs(self, terms: Array) -> Array:
        """Return, for linear functions of the parameters as rows, the sign of the infinity that
        each must go to, or 0 if it could go to either or to none."""
        terms, axes, lengths, unbounded = self.separation.project(terms)
        cone = Cone(self.margins, self.separation.axes)

        def signs_along(direction: Array) -> Array:
            moved = terms @ ((axes @ direction) @ axes) / np.linalg.norm(direction)
            return np.where(unbounded & (np.abs(moved) > 1e-7 * lengths), np.sign(moved), 0)

        signs = signs_along(self.separation.direction)
        forced = signs.copy()
        for j in np.flatnonzero(signs) if 1 < len(axes) <= _SIGNS_UP_TO else []:
            try:
                if forced[j] and (back := cone.farthest(-forced[j] * terms[j])).any():
                    forced[signs_along(back) * forced < 0] = 0
            except Undecided:
                forced[j] = 0
        return np.asarray(forced if forced.any() else signs, int)


def find_separation(margins: Margins, point: Point, tolerance: float) -> Proof | None:
    """Return any separation, from a point that Newton's method has reached, with its Hessian.

    Along a separating direction, Σ w p margin ≤ decrement² × the greatest margin. So rows whose
    other class still has a far greater w p than that are tied, and only directions that leave them
    alone need be searched. The direction found must leave ties within `tolerance` of 0.
    """
    likelihood = margins.likelihood
    assert isinstance(point.hessian, np.ndarray)
    decrement = float(point.gradient @ Factored(point.hessian).solve(point.gradient))
    least = 100 * likelihood.weight * max(decrement, 1e-13)
    axes, _ = _find_null_space(margins.gram(margins.likely(point.theta, least)), 1e-9)
    if not len(axes):
        return None
    cone, direction = Cone(margins, axes), (axes @ point.theta) @ axes
    signs = margins.signs(direction) if direction.any() else None
    if signs is None or signs.negative or not signs.positive:
        direction, signs = np.zeros_like(direction), None
    while not signs or signs.tied:
        tied_total = margins.total(margins.ties(direction))
        if np.linalg.norm(axes @ tied_total) <= LOOSE + 1e-13 * likelihood.rows:
            break
        wider = direction / (np.linalg.norm(direction) or 1) + cone.farthest(tied_total)
        more = margins.signs(wider) if wider.any() else None
        if not more or more.negative or more.positive <= (signs.positive if signs else 0):
            break
        direction, signs = wider, more
    if not signs:
        return None
    if signs.tied:
        ties = margins.ties(direction)
        axes, inverse = _find_null_space(margins.gram(ties), 1e-13)
        direction = direction - inverse @ margins.total(ties, direction)  # refine it, row by row
        if not len(axes) or margins.signs(direction, tolerance).negative:
            return None
    return Proof(Separation(not signs.tied, signs.rows, direction, axes), margins)


def _find_null_space(gram: Array, threshold: float) -> tuple[Array, Array]:
    """Return its axes, as rows, and the pseudo-inverse."""
    values, vectors = np.linalg.eigh(gram)
    null = values <= threshold * values[-1]
    return vectors[:, null].T, (vectors[:, ~null] / values[~null]) @ vectors[:, ~null].T
