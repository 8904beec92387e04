"""How sure an unpenalised optimum is: for each term, the figures that are valid for it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from logitkit.blocks import Array
from logitkit.design.terms import Design
from logitkit.errors import counted, listed
from logitkit.fitting.naming import as_named, functionals
from logitkit.inference import intervals
from logitkit.inference.covariance import Sandwich, model_root, sandwich
from logitkit.inference.hypotheses import variable_tests
from logitkit.model.results import Coefficients, Test
from logitkit.solvers.unpenalised import Optimum
from logitkit.spec import Options

_FEW_CLUSTERS = 30
_UNASKED = 6e10  # work on profiles that were not asked for: about three seconds


@dataclass(frozen=True)
class Uncertainty:
    """The roots are of the covariance of the design's coefficients, and of the named terms.

    `unbounded` marks the estimates that separation leaves infinite.
    """

    design: Design
    optimum: Optimum
    options: Options
    unbounded: Array
    sandwich: Sandwich | None
    design_root: Array
    named_root: Array

    @classmethod
    def of(
        cls, design: Design, optimum: Optimum, options: Options, unbounded: Array
    ) -> "Uncertainty":
        robust, basis = sandwich(optimum, options) if options.sandwich else None, optimum.basis
        root = robust.root if robust else model_root(optimum)
        own = basis.coefficients(root.reshape(len(root), -1, len(basis.free)))
        return cls(design, optimum, options, unbounded, robust, own, as_named(design, own, basis))

    @property
    def clusters(self) -> int | None:
        return self.sandwich.clusters if self.sandwich else None

    @property
    def kind(self) -> Literal["model", "robust", "clustered"]:
        return "clustered" if self.clusters else "robust" if self.sandwich else "model"

    @cached_property
    def _functionals(self) -> Array:
        return functionals(self.design, self.optimum.basis, self.optimum.likelihood.family.classes)

    @cached_property
    def _unsupported(self) -> Array:
        """The estimates for which a sandwich would be falsely small."""
        if self.sandwich is None:
            return np.zeros_like(self.unbounded)
        missed = [self.sandwich.misses(row[None]) for row in self._functionals]
        return np.asarray(self.unbounded | np.reshape(missed, self.unbounded.shape))

    @property
    def withheld(self) -> set[str]:
        """The variables in those estimates' terms."""
        design, loose = self.design, set(self.optimum.basis.free[self._unsupported.any(axis=0)])
        return {
            name for name, own in design.terms_with.items() if loose & set(design.columns_of(own))
        }

    def tests(self) -> list[Test]:
        return variable_tests(self.design, self.optimum, self.sandwich)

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
        if optimum.plain is not None:
            plain = (self._functionals @ optimum.plain).reshape(estimates.shape)
            far = (np.abs(plain - estimates) > 10 * table.se) & ~unbounded
            notes += [
                f"Firth's penalty takes {terms[j]} from {plain[c, j]:.3g} to "
                f"{estimates[c, j]:.3g}, as it does where one value lies far from the rest. Check "
                "the column for such a value."
                for c, j in np.argwhere(far)[:3]
            ]
        marked = self._unsupported | unbounded
        loose = listed(name for name, own in zip(terms, marked.T, strict=True) if own.any())
        if loose and self.sandwich:
            intervals.withhold(table, marked, errors_too=True)
            notes.append(
                f"There is no standard error, p-value or interval for {loose}: the sandwich would "
                "be falsely small for a term that is separated, or that rests on a single "
                f"{'cluster' if self.clusters else 'row'}."
            )
        elif loose and options.ci == "wald":
            notes.append(f"Wald's p-values and intervals mislead for {loose}. Use --ci profile.")
        elif loose or options.ci == "profile":
            chosen, budget = (
                unbounded | (options.ci == "profile"),
                np.inf if options.ci else _UNASKED * options.profiles,
            )
            if not intervals.by_profile(
                table, chosen, optimum, self._functionals, options.level, budget
            ):
                intervals.withhold(table, unbounded, errors_too=False)
                notes.append(
                    f"There is no p-value or interval for {loose}: Wald's would mislead, and "
                    "profiling them takes long. Give --ci profile to do so."
                )
        return table, notes
