"""Penalised fits along falling strengths, each starting from those before it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from logitkit import progress
from logitkit.blocks import Array
from logitkit.objective.likelihood import Likelihood
from logitkit.objective.penalty import WRITTEN_OUT, Penalised, even_handed
from logitkit.solvers.basis import Basis
from logitkit.solvers.curvature import Curvature
from logitkit.solvers.newton import TOLERANCE, Solution, minimise
from logitkit.solvers.problem import Problem
from logitkit.solvers.warm import warm_start

_ON_THE_WAY = 1e-2  # the tolerance at strengths that are only stepping stones
_Walk = Iterator[tuple[Array, Penalised, Solution]]


class Shrunk(NamedTuple):
    """`by_class` has the design's coefficients for every class, the first included."""

    by_class: Array
    loss: float  # without the penalty
    solution: Solution

    @property
    def coefficients(self) -> Array:
        return np.asarray(self.by_class[1:] - self.by_class[0])


@dataclass(frozen=True)
class Shrinkage:
    """The one definition of the penalty's scale. `factors` has one for each design column."""

    problem: Problem
    l1_ratio: float
    standardize: bool
    factors: Array

    @cached_property
    def basis(self) -> Basis:
        return Basis.robust(self.problem.moments, self.problem.intercept, self.problem.varying)

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.problem.likelihood(self.basis)

    @cached_property
    def spread(self) -> Array:
        return even_handed(len(self.problem.counts), self.l1_ratio > 0)

    def weights(self, basis: Basis) -> tuple[Array, Array]:
        """The ridge's and the lasso's, at strength 1, for the free columns of a basis."""
        units = np.append(0, (self.problem.moments.sd if self.standardize else 1) / basis.scale)
        ridge, lasso = (self.factors * units**power for power in (2, 1))
        return (1 - self.l1_ratio) * ridge[basis.free], self.l1_ratio * lasso[basis.free]

    def objective(
        self, strength: float, likelihood: Likelihood, chosen: Array | slice
    ) -> Penalised:
        ridge, lasso = (strength * weights[chosen] for weights in self._weights)
        return Penalised(likelihood, self.spread, ridge, lasso if self.l1_ratio else None)

    @cached_property
    def _weights(self) -> tuple[Array, Array]:
        return self.weights(self.basis)

    @cached_property
    def _null(self) -> tuple[Array, Array]:
        """The fit of the unpenalised columns alone, and how hard it pulls on every column."""
        free = (self._weights[0] == 0) & (self._weights[1] == 0)
        theta = self._start()
        if free.any():
            objective = self.objective(1, self._within(free), free)
            found = minimise(objective, theta[:, free].ravel(), iterations=50)
            theta[:, free] = found.theta.reshape(len(theta), -1)
        return theta, self._pull(theta)

    def _start(self) -> Array:
        start = self.problem.start(self.basis)
        if self.spread.shape[1] > len(start):
            return np.vstack([np.zeros_like(start[0]), start])
        return np.linalg.solve(self.spread[1:] - self.spread[0], start)

    def _pull(self, theta: Array) -> Array:
        """The log-loss's steepest slope, over the classes, along each column."""
        objective = self.objective(0, self.likelihood, slice(None))
        return np.asarray(
            np.abs(objective.at(theta.ravel()).gradient.reshape(theta.shape)).max(axis=0)
        )

    def _within(self, chosen: Array) -> Likelihood:
        """The likelihood of a copy of some of the free columns."""
        if chosen.all():
            return self.likelihood
        basis, free = self.basis, self.basis.free[chosen]
        at = free[free > 0] - 1
        own = np.arange(len(at) + 1)[len(at) + 1 - len(free) :]
        narrow = Basis(basis.centre[at], basis.scale[at], basis.reach[np.append(0, at + 1)], own)
        blocks = self.problem.selected(at)
        size = self.problem.size * len(at) // len(basis.reach)
        return replace(self.problem, blocks=blocks, size=size).likelihood(narrow)

    def greatest(self) -> float:
        """The strength at which a lasso keeps no term, or a ridge keeps next to nothing."""
        unit = replace(self, l1_ratio=1.0).weights(self.basis)[1]
        pulls = self._null[1][unit > 0] / unit[unit > 0]
        if not self.l1_ratio and not self.standardize:  # a ridge acts by the squares of the units
            return float(100 * max(self.problem.moments.sd.max(initial=0) ** 2, 1e-12))
        return max(float(pulls.max(initial=0)), 1e-12) * (1 + 1e-9) / max(self.l1_ratio, 0.01)

    def grid(self, count: int = 100) -> Array:
        """Strengths that fall evenly on a log scale, as far as the data can inform them."""
        wide = len(self.basis.free) > max(self.problem.rows, self.problem.counts.sum())
        span = (1e-2 if wide else 1e-4) * min(max(self.l1_ratio, 0.001) * 10, 1) ** (
            2 if wide else 1.5
        )
        return self.greatest() * np.geomspace(1, span, count)

    def along(
        self, strengths: Sequence[float] | Array, tolerance: float = TOLERANCE
    ) -> Iterator[Shrunk]:
        """The strengths must not rise."""
        walk = self._lasso if self.l1_ratio else self._ridge
        for theta, objective, solution in walk(list(map(float, strengths)), tolerance):
            loss = solution.point.loss - objective.penalty(solution.point.theta)
            yield Shrunk(self.basis.coefficients(self.spread @ theta), loss, solution)

    def _ridge(self, strengths: list[float], tolerance: float) -> _Walk:
        everything, theta = slice(None), self._start()
        small = theta.size <= WRITTEN_OUT
        samples = [each.likelihood(self.basis) for each in self.problem.samples()] if small else []
        smaller = [self.objective(strengths[0], sample, everything) for sample in samples]
        start, curvature = warm_start(smaller, theta.ravel(), None), None
        if smaller:
            curvature = minimise(smaller[-1], start, iterations=0).curvature
        for strength in strengths:
            objective = self.objective(strength, self.likelihood, everything)
            solution = minimise(objective, start, curvature, tolerance=tolerance)
            start, curvature = solution.theta, solution.curvature.forgetting()
            yield start.reshape(theta.shape), objective, solution

    def _lasso(self, strengths: list[float], tolerance: float) -> _Walk:
        """Fit a working set of columns, and widen it until no other is pulled away from zero."""
        (theta, pull), unit = self._null, self._weights[1]
        before, last, fall = theta, max(self.greatest(), strengths[0]), 0.0
        chosen, likelihood = np.zeros(len(unit), bool), self.likelihood
        curvature: Curvature | None = None
        for strength, wanted in _with_stones(last, strengths):
            progress.report(f"strength {strength:.3g}")
            start = _extrapolated(
                before, theta, np.log(last / strength) / fall if fall else 0, unit
            )
            before, bar = theta, max(2 * strength - last, strength * 0.7)  # the strong rule
            kept = theta.any(axis=0) | (unit == 0)
            while True:
                if (~chosen & (pull >= bar * unit)).any() or not chosen.any():
                    chosen = _widened(kept, pull / np.maximum(bar * unit, 1e-300), len(theta))
                    likelihood, curvature = self._within(chosen), None
                if chosen.sum() ** 2 < 10 * len(chosen):  # its Hessian costs less than the check
                    curvature = None
                objective = self.objective(strength, likelihood, chosen)
                rough = tolerance if wanted else _ON_THE_WAY
                solution = minimise(objective, start[:, chosen].ravel(), curvature, tolerance=rough)
                theta, curvature = np.zeros_like(start), solution.curvature.forgetting()
                theta[:, chosen] = solution.theta.reshape(len(theta), -1)
                start, kept, bar = theta, chosen, strength
                pull = pull if chosen.all() else self._pull(theta)
                if not (~chosen & (pull > strength * unit)).any():
                    break
            last, fall = strength, float(np.log(last / strength))
            if wanted:
                yield theta, objective, solution


def _with_stones(top: float, strengths: list[float]) -> Iterator[tuple[float, bool]]:
    """Put strengths between those wanted, so that few terms enter at any one."""
    for high, low in pairwise([top, *strengths]):
        count = min(int(np.log2(high / low)), 20)
        yield from ((float(stone), False) for stone in np.geomspace(high, low, count + 2)[1:-1])
        yield low, True


def _extrapolated(before: Array, theta: Array, ratio: float, unit: Array) -> Array:
    guess = theta + min(ratio, 1) * (theta - before)
    return np.where((guess * theta > 0) | (unit == 0), guess, 0)


def _widened(kept: Array, urge: Array, groups: int) -> Array:
    """Add the columns whose urge to enter is over 1, and more, so that the set seldom changes."""
    count = int(kept.sum())
    needed = count + min(int(np.sum(~kept & (urge >= 1))), count + 50)
    size = 2 * needed + 20
    if needed * groups < WRITTEN_OUT:
        size = min(size, WRITTEN_OUT // groups)
    if size >= 0.5 * len(kept) and len(kept) * groups <= WRITTEN_OUT:
        return np.ones_like(kept)
    chosen = kept.copy()
    chosen[np.argsort(np.where(kept, -np.inf, -urge), kind="stable")[:size]] = True
    return chosen
