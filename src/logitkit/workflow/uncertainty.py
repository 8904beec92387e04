"""How sure an unpenalised optimum is: for each term, the figures that are valid for it."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from logitkit.blocks import Array
from logitkit.design.terms import Design
from logitkit.errors import counted, listed
from logitkit.inference import intervals, profile
from logitkit.inference.covariance import model_root, sandwich_root
from logitkit.inference.hypotheses import variable_tests
from logitkit.inference.naming import as_named, functionals
from logitkit.model.results import Coefficients, Test
from logitkit.options import Options
from logitkit.solvers.unpenalised import Optimum

_FEW_CLUSTERS = 30


@dataclass(frozen=True)
class Uncertainty:
    """The roots are of the covariance: of the solver's parameters, of the design's coefficients
    and of the named terms. `unbounded` marks the estimates that separation leaves infinite."""

    design: Design
    optimum: Optimum
    options: Options
    unbounded: Array
    clusters: int | None
    solver_root: Array
    design_root: Array
    named_root: Array

    @classmethod
    def of(
        cls, design: Design, optimum: Optimum, options: Options, unbounded: Array
    ) -> "Uncertainty":
        root, clusters = (
            sandwich_root(optimum, options) if options.sandwich else (model_root(optimum), None)
        )
        basis = optimum.basis
        own = basis.coefficients(root.reshape(len(root), -1, len(basis.free)))
        return cls(
            design, optimum, options, unbounded, clusters, root, own, as_named(design, own, basis)
        )

    @property
    def kind(self) -> Literal["model", "robust", "clustered"]:
        return "clustered" if self.clusters else "robust" if self.options.sandwich else "model"

    @property
    def withheld(self) -> set[str]:
        """The variables that a sandwich says nothing of, as they are in a separated term."""
        if not self.options.sandwich:
            return set()
        design, loose = self.design, set(self.optimum.basis.free[self.unbounded.any(axis=0)])
        return {
            name for name, own in design.terms_with.items() if loose & set(design.columns_of(own))
        }

    def tests(self) -> list[Test]:
        sandwich = self.solver_root if self.options.sandwich else None
        return variable_tests(self.design, self.optimum, sandwich)

    def table(self, terms: list[str], estimates: Array) -> tuple[Coefficients, list[str]]:
        """The table, and notes on what it lacks."""
        options, optimum, unbounded, notes = self.options, self.optimum, self.unbounded, []
        table = intervals.wald(
            terms, estimates, np.linalg.norm(self.named_root, axis=0), options.level
        )
        if self.clusters and self.clusters < _FEW_CLUSTERS:
            notes.append(
                f"With only {counted(self.clusters, 'cluster')}, clustered standard errors tend "
                "to be too small. Read the p-values with caution."
            )
        loose = listed(name for name, own in zip(terms, unbounded.T, strict=True) if own.any())
        if loose and options.sandwich:
            intervals.withhold(table, unbounded, errors_too=True)
            notes.append(
                f"There is no standard error, p-value or interval for {loose}: under separation "
                "the sandwich would be falsely small."
            )
        elif loose and options.ci == "wald":
            notes.append(f"Wald's p-values and intervals mislead for {loose}. Use --ci profile.")
        elif loose and options.ci is None and not profile.affordable(optimum, unbounded.sum()):
            intervals.withhold(table, unbounded, errors_too=False)
            notes.append(
                f"There is no p-value or interval for {loose}: Wald's would mislead, and "
                "profiling them takes long. Give --ci profile to do so."
            )
        elif loose or options.ci == "profile":
            rows = functionals(self.design, optimum.basis, optimum.likelihood.classes)
            intervals.by_profile(
                table, unbounded | (options.ci == "profile"), optimum, rows, options.level
            )
        return table, notes
