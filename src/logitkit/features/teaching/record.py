"""How gradient descent went, and what is said of it."""

from collections.abc import Iterator
from typing import ClassVar, Literal

from logitkit import formatting
from logitkit.errors import format_count
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.feature_record import FeatureRecord
from logitkit.model.record import Record
from logitkit.model.results import Results

Behaviour = Literal["converged", "still falling", "oscillates", "diverges"]


class Descent(Record, frozen=True):
    """`rises` counts the steps that raised the cost. `farthest` is the term most astray, with its
    estimate and its value at the optimum."""

    rate: float
    iterations: int
    scaled: bool
    behaviour: Behaviour
    rises: int
    last_rise: int
    cost: float
    safe_rate: float
    optimal_cost: float | None
    farthest: tuple[str, float, float] | None


class DescentRecord(FeatureRecord, frozen=True):
    feature: ClassVar[str] = "teaching"

    descent: Descent

    def list_warnings(self, results: Results) -> list[str]:
        return [] if results.converged else list(_describe_descent(self.descent))

    def name_estimator(self, usual: str) -> str:
        run = self.descent
        columns = "scaled columns" if run.scaled else "the columns as given"
        steps = f"{format_count(run.iterations, 'step')} at rate {run.rate:.3g} on {columns}"
        return (
            f"gradient descent, {steps}, with a {usual}" if usual else f"gradient descent, {steps}"
        )

    def arrange_plots(self, equation: Equation, usual: list[str]) -> list[str]:
        first = ["boundary"] if "boundary" in usual else []
        return [*first, "cost", "cost_surface", *usual]


def _describe_descent(run: Descent) -> Iterator[str]:
    """Yield why descent did not converge, how far it got, and what to change."""
    steps = format_count(run.iterations, "step")
    yield f"Gradient descent did not converge in {steps}: " + {
        "oscillates": f"the cost oscillates. It rose in {run.rises:,} of them, as each step jumps "
        "over the narrow valley of the cost and lands on its other side.",
        "diverges": "the cost diverges. The steps are so long that it stays far above its start.",
    }.get(run.behaviour, "the cost is still falling.")
    if run.behaviour == "still falling" and run.rises:
        yield (
            f"Before that it oscillated, rising in {format_count(run.rises, 'step')} up to step "
            f"{run.last_rise:,}, as steps jumped over the narrow valley of the cost."
        )
    if run.optimal_cost is not None and run.farthest:
        term, ours, best = run.farthest
        yield (
            f"It ended at cost {run.cost:.6g}, which is {run.cost - run.optimal_cost:.2g} above "
            f"the optimum. {term} is {formatting.format_estimate(ours)}, and belongs at "
            f"{formatting.format_estimate(best)}."
        )
    if run.optimal_cost is None and not run.rises:
        return
    yield (
        f"Any rate under {run.safe_rate:.3g} is safe here: it lowers the cost at every step. "
        + (
            f"Give more {option('iterations')}, or leave out {option('solver', 'gd')}."
            if run.scaled
            else f"Leave out {option('learning_rate')} to scale the columns, which needs far fewer "
            "steps."
        )
    )
