"""From the rows used to a problem for a solver, learning the design on the way."""

from dataclasses import dataclass
from functools import partial
from operator import attrgetter

import numpy as np

from logitkit import limits
from logitkit.blocks import Array
from logitkit.blocks.source import Source
from logitkit.design.learning import learn_design
from logitkit.design.missing_codes import check_missing_codes
from logitkit.design.outcome import Encoded, Outcome, encode, learn_outcome
from logitkit.design.plan import Plan
from logitkit.design.screening import ZERO_WEIGHT
from logitkit.design.tally import Tally, tally
from logitkit.design.terms import Design
from logitkit.errors import InputError, counted, listed, quoted
from logitkit.families import unordered
from logitkit.solvers.problem import Problem
from logitkit.solvers.shrinkage import Shrinkage
from logitkit.spec import Penalty
from logitkit.tables.table import Table


@dataclass(frozen=True)
class Data:
    """All the rows used, or those of a fold. `notes` say what was done to the target."""

    tables: Source[Table]
    plan: Plan
    tally: Tally
    outcome: Outcome
    notes: list[str]

    @classmethod
    def of(cls, tables: Source[Table], plan: Plan, outcome: Outcome | None = None) -> "Data":
        """A fold is given the outcome of the whole, so that its classes have the same codes."""
        found = tables.reduce(partial(tally, plan=plan))
        if not found.rows:
            reasons = (
                f"{count:,} {'with no weight' if name == ZERO_WEIGHT else 'with a gap in ' + name}"
                for name, count in found.dropped.most_common()
            )
            raise InputError(
                f"No rows are left to fit: dropped {listed(reasons, 5)}. Leave out the columns "
                "that are mostly gaps, or give --missing impute."
            )
        if plan.from_file and not plan.fold:
            check_missing_codes(tables, found, plan)
        return cls(
            tables, plan, found, *((outcome, []) if outcome else learn_outcome(tables, found, plan))
        )

    @property
    def size(self) -> float:
        """The rows, counting the copies that frequency weights stand for."""
        copies = self.tally.weight if self.plan.options.frequency_weights else 0
        return max(self.tally.rows, copies)

    @property
    def binomial_constant(self) -> float:
        """The log of the number of orders that grouped trials could have come in."""
        return 0.0 if self.tally.trials is None else self.tally.trials[2] * self.weight_scale

    @property
    def weight_scale(self) -> float:
        """Sampling weights have a mean of 1."""
        return self.tally.rows / self.tally.weight if self.plan.options.sampling_weights else 1.0


@dataclass(frozen=True)
class Training:
    data: Data
    degree: int
    design: Design
    rows: Source[Encoded]
    problem: Problem
    notes: list[str]

    @classmethod
    def of(cls, data: Data, degree: int) -> "Training":
        plan, outcome = data.plan, data.outcome
        design, notes = learn_design(data.tables, data.tally, plan, degree)
        if plan.options.shrinkage is None:
            _check_size(data, design)
        encoder = partial(
            encode,
            design=design,
            outcome=outcome,
            cluster=plan.options.cluster,
            scale=data.weight_scale,
        )
        rows = data.tables.map(encoder)
        problem = Problem.of(
            rows.map(attrgetter("block")), unordered(len(outcome.classes)), design.intercept
        )
        _check_values(problem, design, outcome)
        return cls(data, degree, design, rows, problem, notes)

    @property
    def precision(self) -> Array:
        """The relative error that each column may have from how it was stored and summed."""
        design, single = self.design, self.data.plan.single
        precision = np.full(design.width, 3e-14)
        for name in single & design.variables.keys():
            precision[design.columns_of(design.terms_with[name])] = 2 * np.finfo(np.float32).eps
        return precision

    def shrinkage(self, penalty: Penalty) -> Shrinkage:
        """A term of several variables has the greatest of their factors."""
        design, factors = self.design, np.ones(self.design.width)
        for k in {k for name in penalty.factors for k in design.terms_with[name]}:
            own = (penalty.factors.get(factor.variable, 1) for factor in design.terms[k])
            factors[design.columns_of([k])] = max(own)
        return Shrinkage(self.problem, penalty.l1_ratio, penalty.standardize, factors)


def _check_size(data: Data, design: Design) -> None:
    found, terms = data.tally, design.width - 1 + design.intercept
    rows = max(data.size, 0 if found.trials is None else found.trials[:2].sum())
    if terms > rows:
        raise InputError(
            f"The model has {counted(terms, 'term')} but only {counted(rows, 'row')}: too few rows "
            "to estimate them all. Use fewer columns, or add --penalty l2 or --penalty l1."
        )
    if (parameters := terms * (len(data.outcome.classes) - 1)) > limits.PARAMETERS:
        raise InputError(
            f"The model has {parameters:,} estimates; the limit without a penalty is "
            f"{limits.PARAMETERS:,}. Add --penalty l2, or pool levels with --min-level-count."
        )


def _check_values(problem: Problem, design: Design, outcome: Outcome) -> None:
    if not problem.counts.all():
        raise InputError(
            f"The class {quoted(outcome.classes[problem.counts.argmin()])} has too few rows or "
            "clusters to cross-validate: one fold holds them all. Leave out --cv; and under a "
            "penalty, give a --strength."
        )
    if not len(problem.varying):
        raise InputError("There is nothing to fit: no intercept, and every column is all zeros.")
    moments = problem.moments
    sound = np.maximum(moments.high, -moments.low) <= limits.MAGNITUDE
    if not (sound := sound & np.isfinite(moments.squares)).all():
        raise InputError(
            f"The term {design.names[sound.argmin() + 1]} has values past the limit of 1e150. "
            "Give its columns in larger units."
        )
