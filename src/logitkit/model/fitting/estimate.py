"""What a method gives, and all that inference sees of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from logitkit.engine.covariance import Covariance
from logitkit.engine.covariance.sandwich import Sandwich
from logitkit.engine.likelihoods.parameters import Parameters
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.newton import Stop
from logitkit.engine.optimize.separation import Separation
from logitkit.engine.responses import Response
from logitkit.model.fitting.dependence import FittedDependence
from logitkit.model.formula.origins import uncentre_coefficients
from logitkit.model.formula.terms import Design
from logitkit.model.results import Estimator, PenaltyUsed

_INDEPENDENT = FittedDependence()


@dataclass(frozen=True)
class Layout:
    """What the parameters mean. Each method works along the last axis of its argument.

    An unpenalised fit has a `basis`, which knows the aliased columns. The parameters are in it if
    `scaled`, and otherwise are the design's own coefficients. Where predictors share some, the
    `ties` times the parameters are all the coefficients.
    """

    design: Design
    response: Response
    basis: Basis | None = None
    scaled: bool = False
    random_effects: int = 0
    ties: Array | None = None

    @property
    def ancillary(self) -> int:
        """Return the count of the parameters that belong to no column."""
        return len(self.response.thresholds) + self.random_effects

    def split(self, theta: Array) -> Parameters:
        """Return the named blocks, with the coefficients as those of the design's columns."""
        theta = theta if self.ties is None else theta @ self.ties.T
        blocks = Parameters.split(theta, self.response, self.random_effects)
        if self.basis and self.scaled:
            return blocks._replace(coefficients=self.basis.coefficients(blocks.coefficients))
        return blocks

    def reported(self, theta: Array) -> Array:
        """Return the estimates of the terms as they are named, predictor by predictor; then
        thresholds."""
        b, thresholds, _ = self.split(theta)
        named, basis = uncentre_coefficients(self.design, b.T).T, self.basis
        if basis and named[..., basis.aliased].any():  # multiplying out gave them a part
            null = uncentre_coefficients(self.design, basis.null_space.T).T
            named = named - named[..., basis.aliased] @ np.linalg.solve(
                null[:, basis.aliased], null
            )
        slopes, thresholds = self.response.report(named[..., self._fitted], thresholds)
        return np.concatenate([slopes.reshape(*theta.shape[:-1], -1), thresholds], axis=-1)

    @property
    def _fitted(self) -> Array | slice:
        if self.basis is None:
            return slice(1 - self.design.intercept, None)
        free, held = self.basis.free, self.basis.held
        return np.union1d(free, held) if len(held) else free

    @cached_property
    def columns(self) -> Array:
        """Return those of the design's columns that have a reported estimate."""
        fitted = np.arange(self.design.width)[self._fitted]
        return np.asarray(self.response.report(fitted[None], self.response.thresholds)[0][0])

    @cached_property
    def terms(self) -> Sequence[str]:
        """Return the names of the `columns`."""
        design = self.design
        if design.plain and np.count_nonzero(self.columns) == len(design.terms):
            return design.names if len(self.columns) == design.width else design.variable_names
        return [design.names[j] for j in self.columns]

    @cached_property
    def confounded(self) -> Array:
        """Return those of the `columns` whose estimates depend on which levels were dropped as
        aliased.

        A term that is dropped whole leaves the model without it, which means what it says. One
        that loses only some levels leaves a term that stands in for them.
        """
        design, basis = self.design, self.basis
        if basis is None or design.plain or not len(basis.aliased):
            return np.empty(0, int)
        terms = np.searchsorted(design.starts, basis.aliased, "right") - 1
        partly = np.bincount(terms)[terms] < np.diff(design.starts)[terms]
        partly &= [any(factor.coded for factor in design.terms[k]) for k in terms]
        null = uncentre_coefficients(design, basis.null_space.T).T
        null = np.linalg.solve(null[:, basis.aliased], null)[partly, 1:]
        shares = np.abs(null * basis.scale)
        involved = (shares > 1e-7 * shares.max(axis=1, keepdims=True)).any(axis=0)
        return np.intersect1d(np.flatnonzero(involved) + 1, self.columns)

    def of_terms(self, reported: Array) -> Array:
        """Return the terms' part of something with an entry for each reported estimate."""
        shape = (self.response.predictors, len(self.columns))
        return reported[..., : shape[0] * shape[1]].reshape(*reported.shape[:-1], *shape)


@dataclass(frozen=True)
class Estimate:
    """A fit as plain data, with no rows and no solver."""

    theta: Array  # the parameters, (parameters,), whose meaning the `layout` gives
    layout: Layout
    method: Estimator
    converged: bool
    loss: float  # the mean log-loss, without any penalty
    costs: Array  # the objective at each step
    covariance: Covariance | None = None
    separation: Separation | None = None
    penalty: PenaltyUsed | None = None
    first_class: Array | None = None  # its own coefficients, under a multinomial penalty
    held: Array | None = None  # under sign constraints, the columns that those keep at 0
    stopped: Stop | None = None  # the limit on effort that ended the fit early
    dependence: FittedDependence = _INDEPENDENT

    @property
    def is_usable(self) -> bool:
        """Return whether this is the estimate that its method defines."""
        return self.converged

    @property
    def root(self) -> Array | None:
        """Return R, (any, parameters), where RᵀR is the parameters' covariance."""
        return self.covariance.root if self.covariance else None

    @property
    def sandwich(self) -> Sandwich | None:
        return self.covariance.sandwich if self.covariance else None

    @property
    def df(self) -> int | None:
        """Return the degrees of freedom of t and F; None for the normal and χ²."""
        return self.covariance.df if self.covariance else None

    def unsupported(self, by_column: Array) -> Array:
        """Return whether each linear function of the design's columns, along the last axis, is
        inestimable: whether it depends on which collinear columns were dropped."""
        basis = self.layout.basis
        if basis is None or not len(basis.aliased):
            return np.zeros(by_column.shape[:-1], bool)
        null, units = basis.null_space.T, np.append(1, basis.scale)[:, None]
        sizes = np.abs(by_column) @ (np.abs(null) + 1e-3 * np.abs(null * units).max(axis=0) / units)
        return np.asarray((np.abs(by_column @ null) > 1e-7 * sizes).any(axis=-1))

    @cached_property
    def functionals(self) -> Array:
        """Return each reported estimate, as a row that multiplies the parameters. For unpenalised
        fits."""
        layout, response = replace(self.layout, scaled=True), self.layout.response
        assert layout.basis is not None
        count = response.predictors * len(layout.basis.free) + layout.ancillary
        return layout.reported(np.eye(count if layout.ties is None else len(self.theta))).T

    @cached_property
    def infinite(self) -> Array:
        """Return whether separation leaves each reported estimate infinite."""
        if self.separation is None:
            return np.zeros(len(self.layout.reported(self.theta)), bool)
        return self.separation.unbounded(self.functionals)
