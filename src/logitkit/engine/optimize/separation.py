"""Prove that a finite estimate exists, or find the direction that proves that none does.

By Stiemke's lemma, exactly one of two things is true of the rows' constraints a (see `margins`):

- Some weights, all positive, make Σ weight × a = 0. Then the estimate is finite.
- Some direction d has a · d ≥ 0 for all, and a · d > 0 for some. Then the classes are separated.

`is_finite` looks for the weights, and `find_separation` for the direction.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from logitkit.engine.blocks.block import Block
from logitkit.engine.likelihoods import Point
from logitkit.engine.likelihoods.likelihood import Likelihood
from logitkit.engine.linalg import Array
from logitkit.engine.linalg.matrix import Matrix
from logitkit.engine.optimize.curvature import Factored
from logitkit.engine.optimize.margins import LOOSE_TIE, Margins, SignCounts
from logitkit.engine.responses.response import compute_log_odds

_ROUNDING = 1e-13  # a pivot, an eigenvalue or a squared decrement this small is rounding error
_NO_MOVEMENT = 1e-7  # a function that changes by less along a unit direction is constant on it
_NEGLIGIBLE_ENTRY = 1e-10  # an entry of a unit axis under this is taken to be 0

# The proof of a finite estimate.
_MOST_WEIGHT_LOST = 0.5  # the share of a weight that a step may take; under 1 to allow for rounding
_SHORT_STEP = 0.25  # a step that moves no log-odds this far cannot take that share of any weight

# The search for a direction.
_HEAVY = 100  # a weight above this multiple of the squared decrement marks a constraint as tied
_NEARLY_NULL = 1e-9  # a relative eigenvalue under which an axis is worth searching along
_MOST_PROGRAMS = 200  # the linear programs that are solved for one direction before giving up
_LEAST_CUTS = 100  # each program may add this many constraints, and two more for each axis
_FEASIBILITY = 1e-10  # how far a program's solution may violate a constraint
_MOST_AXES_FOR_SIGNS = 60  # with more separating axes, a program for each term takes too long


class Undecided(ArithmeticError):
    """A linear program failed, so separation is neither shown nor ruled out."""


def is_finite(likelihood: Likelihood, point: Point, curvature: Factored) -> bool:
    """Return whether the maximum-likelihood estimate is proved finite, by Stiemke's lemma.

    The gradient is −Σ weight × a, where each weight is a probability. Newton's step makes the
    gradient 0 to first order, so the weights that it predicts to first order balance exactly. If
    they are all still positive, no direction separates the classes.

    `curvature` must be the Hessian at `point`.
    """
    if curvature.least_pivot < _ROUNDING:  # the step has no digits to trust in some direction
        return False
    step = -(curvature.root @ point.gradient) @ curvature.root
    response, coefficients = likelihood.unpack(point.theta)
    response_step, coefficient_step = likelihood.unpack(step)
    greatest_move = np.abs(step) @ likelihood.magnitudes
    if greatest_move < _SHORT_STEP and not len(response.thresholds):
        return True

    def count_endangered(block: Block[Matrix]) -> int:
        """Return the count of the weights that the step takes too much of, or makes NaN."""
        relative_changes = response.rates(
            compute_log_odds(block, coefficients),
            block.y,
            block.x.times(coefficient_step),
            response_step.thresholds,
        )
        return int(np.count_nonzero(~(relative_changes > -_MOST_WEIGHT_LOST)))

    return not likelihood.blocks.reduce(count_endangered)


class Cone:
    """The directions within the span of `axes` that leave no margin negative.

    It is searched by the cutting-plane method. A linear program holds only the constraints that
    earlier solutions have violated, and is solved again until its solution violates no other.

    Attributes:
        margins: The constraints.
        axes: Orthonormal rows, shape (axes, parameters).
        cuts: The constraints violated so far, as unit rows in those axes, shape (cuts, axes).
    """

    def __init__(self, margins: Margins, axes: Array) -> None:
        self.margins = margins
        self.axes = axes
        self.cuts = np.empty((0, len(axes)))

    def find_farthest(self, target: Array) -> Array:
        """Return the direction that goes farthest along `target`; zeros if none goes along it.

        Raises Undecided where that cannot be told.
        """
        objective = self.axes @ target
        objective = objective / np.linalg.norm(objective)
        most_cuts = _LEAST_CUTS + 2 * len(objective)
        for _ in range(_MOST_PROGRAMS):
            coordinates = self._maximise_within_cuts(objective)
            if objective @ coordinates < _NO_MOVEMENT:
                return np.zeros_like(target)
            direction: Array = coordinates @ self.axes
            cuts = self.margins.find_violated(direction, most_cuts) @ self.axes.T
            if not len(cuts):
                return direction
            self.cuts = np.vstack([self.cuts, cuts / np.linalg.norm(cuts, axis=1)[:, None]])
        raise Undecided

    def _maximise_within_cuts(self, objective: Array) -> Array:
        """Return the u that maximises objective · u, subject to cuts u ≥ 0 and −1 ≤ u ≤ 1."""
        from scipy.optimize import linprog

        for method in ("highs-ds", "highs-ipm"):  # the dual simplex, then an interior-point method
            program = linprog(
                -objective,
                A_ub=-self.cuts,
                b_ub=np.zeros(len(self.cuts)),
                bounds=(-1, 1),
                method=method,
                options={"primal_feasibility_tolerance": _FEASIBILITY},
            )
            if program.status == 0:
                return np.asarray(program.x)
        raise Undecided


class Projection(NamedTuple):
    """Some linear functions of the parameters, compared with the separating axes.

    Attributes:
        functions: The functions without any random effects' parameters, (functions, parameters).
        axes: The axes, with 0 for entries that are rounding error, shape (axes, parameters).
        scales: How far each function would move along the axes if none of its terms cancelled,
            shape (functions,). Its actual movement is judged beside this.
        is_unbounded: Whether each function changes along the axes, shape (functions,).
    """

    functions: Array
    axes: Array
    scales: Array
    is_unbounded: Array


@dataclass(frozen=True)
class Separation:
    """The directions in which the likelihood rises for ever.

    Attributes:
        complete: Whether no constraint is tied. Otherwise the separation is quasi-complete.
        rows: The number of rows that `direction` separates.
        direction: A direction that separates as many rows as any can, shape (parameters,).
        axes: Orthonormal rows that span all the separating directions, shape (axes, parameters).
    """

    complete: bool
    rows: int
    direction: Array
    axes: Array

    def moves(self, functions: Array) -> bool:
        """Return whether any of these linear functions changes along a separating direction."""
        movements = functions[:, : len(self.direction)] @ self.axes.T
        return bool(np.abs(movements).max(initial=0) >= _NO_MOVEMENT)

    def project(self, terms: Array) -> Projection:
        """Compare linear functions of the parameters, as rows, with the separating axes."""
        axes = np.where(np.abs(self.axes) > _NEGLIGIBLE_ENTRY, self.axes, 0)
        functions = terms[:, : len(self.direction)]  # a mixed model's last parameters take no part
        scales = np.linalg.norm(np.abs(functions) @ np.abs(axes).T, axis=1)
        movements = np.linalg.norm(functions @ axes.T, axis=1)
        return Projection(functions, axes, scales, is_unbounded=movements > _NO_MOVEMENT * scales)

    def unbounded(self, terms: Array) -> Array:
        """Return which linear functions of the parameters, as rows, have no finite estimate."""
        return self.project(terms).is_unbounded


class Proof(NamedTuple):
    """A separation, with the constraints that it was found in."""

    separation: Separation
    margins: Margins

    def find_signs(self, terms: Array) -> Array:
        """Return the sign of the infinity that each linear function, as a row, must go to.

        It is 0 for a function that stays finite, or that some separating direction moves the other
        way. If that leaves no sign at all, they are those of the direction that was found. So they
        are too if there is only one axis, or there are too many to search.
        """
        functions, axes, scales, is_unbounded = self.separation.project(terms)
        cone = Cone(self.margins, self.separation.axes)

        def find_signs_along(direction: Array) -> Array:
            movements = functions @ ((axes @ direction) @ axes) / np.linalg.norm(direction)
            does_move = is_unbounded & (np.abs(movements) > _NO_MOVEMENT * scales)
            return np.where(does_move, np.sign(movements), 0)

        signs = find_signs_along(self.separation.direction)
        if not 1 < len(axes) <= _MOST_AXES_FOR_SIGNS:
            return np.asarray(signs, int)
        forced_signs = signs.copy()
        for j in np.flatnonzero(signs):
            if not forced_signs[j]:  # an earlier function's direction has reversed this one too
                continue
            try:
                opposing = cone.find_farthest(-forced_signs[j] * functions[j])
            except Undecided:
                forced_signs[j] = 0
                continue
            if opposing.any():
                forced_signs[find_signs_along(opposing) * forced_signs < 0] = 0
        return np.asarray(forced_signs if forced_signs.any() else signs, int)


def find_separation(margins: Margins, point: Point, tolerance: float) -> Proof | None:
    """Return any separation, from a point that Newton's method has reached, with its Hessian.

    The direction that is found must leave no margin below −`tolerance`.
    """
    axes = _find_candidate_axes(margins, point)
    if not len(axes):
        return None
    direction, counts = _separate_most_rows(margins, axes, point.theta)
    if counts is None:
        return None
    if counts.tied:
        # The separating directions span the null space of the tied constraints. Project the
        # direction onto it, which makes the ties exact, and check that it still separates.
        is_tied = margins.select_tied(direction)
        axes, pseudo_inverse = _find_null_space(margins.compute_gram(is_tied), _ROUNDING)
        direction = direction - pseudo_inverse @ margins.sum_constraints(is_tied, direction)
        if not len(axes) or margins.signs(direction, tolerance).negative:
            return None
    separation = Separation(
        complete=not counts.tied, rows=counts.rows, direction=direction, axes=axes
    )
    return Proof(separation, margins)


def _find_candidate_axes(margins: Margins, point: Point) -> Array:
    """Return orthonormal rows that span every direction that may separate the classes.

    Along a separating direction, Σ weight × margin ≤ decrement² × the greatest margin, where the
    weights are the constraints' in the gradient. So a constraint whose weight is far above the
    squared Newton decrement is tied, and only directions that leave all those tied can separate.
    """
    assert isinstance(point.hessian, np.ndarray)
    squared_decrement = float(point.gradient @ Factored(point.hessian).solve(point.gradient))
    threshold = _HEAVY * margins.likelihood.weight * max(squared_decrement, _ROUNDING)
    gram = margins.compute_gram(margins.select_heavy(point.theta, threshold))
    axes, _ = _find_null_space(gram, _NEARLY_NULL)
    return axes


def _separate_most_rows(
    margins: Margins, axes: Array, theta: Array
) -> tuple[Array, SignCounts | None]:
    """Return the direction within `axes` with the most positive margins, and the signs' counts.

    The counts are None if no direction separates. Newton's method runs off along a separating
    direction, so its `theta` is tried first. The sum of two separating directions separates the
    rows of both, so linear programs then add directions that raise the constraints still tied.
    """
    cone = Cone(margins, axes)
    direction = (axes @ theta) @ axes
    counts = margins.signs(direction) if direction.any() else None
    if counts is None or counts.negative or not counts.positive:
        direction = np.zeros_like(direction)
        counts = None
    while counts is None or counts.tied:
        # A direction that lowers no tied constraint raises their sum just when it raises some.
        tied_sum = margins.sum_constraints(margins.select_tied(direction))
        if np.linalg.norm(axes @ tied_sum) <= LOOSE_TIE + _ROUNDING * margins.likelihood.rows:
            break
        combined = direction / (np.linalg.norm(direction) or 1) + cone.find_farthest(tied_sum)
        new_counts = margins.signs(combined) if combined.any() else None
        positive_before = counts.positive if counts else 0
        if new_counts is None or new_counts.negative or new_counts.positive <= positive_before:
            break
        direction = combined
        counts = new_counts
    return direction, counts


def _find_null_space(gram: Array, threshold: float) -> tuple[Array, Array]:
    """Return the orthonormal axes of a Gram matrix's null space, as rows, and its pseudo-inverse.

    An eigenvalue counts as 0 if it is at most `threshold` times the greatest.
    """
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    is_null = eigenvalues <= threshold * eigenvalues[-1]
    others = eigenvectors[:, ~is_null]
    return eigenvectors[:, is_null].T, (others / eigenvalues[~is_null]) @ others.T
