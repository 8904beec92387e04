"""One last pass over the rows used: their scores, their counts by level, and a sample to draw."""

from typing import NamedTuple

import numpy as np

from logitkit import progress
from logitkit.engine.linalg import Array
from logitkit.inference.metrics import stability
from logitkit.inference.metrics.held_out import evaluate_equation
from logitkit.inference.metrics.scores import Scores, sum_scores
from logitkit.inference.prior_correction import find_class_weights
from logitkit.model.equation import Equation
from logitkit.model.formula.axes import find_categorical_axes
from logitkit.model.formula.outcome import Encoded
from logitkit.model.formula.terms import Design
from logitkit.model.formula.values import Values
from logitkit.model.preparation.training import Training
from logitkit.options import Sampling
from logitkit.tables.table import Table

DRAWN, DRAWN_OF_A_CLASS = 3_000, 200  # rows, about


class TrainingPass(NamedTuple):
    """What the pass finds. It merges across the parts of the rows."""

    scores: Scores | None  # the sums behind the metrics
    counts: dict[str, Array]  # as in the results' `Sample`
    people: dict[str, Array]  # likewise
    sample: list[Table]  # a few thousand rows, to draw
    checksum: int  # which tells whether two fits used the same rows
    watched: list[tuple[Table, Array, Array]]  # some rows with their scores and weights, for drift
    crossed: int = 0  # rows whose cumulative probabilities are out of order


def pass_over_rows(
    training: Training, equation: Equation | None, event_rate: float | None = None
) -> TrainingPass:
    """Return what one pass over the rows finds. Without an equation, that is just the counts, the
    sample and the checksum. The rows watched are weighted to the population's `event_rate`."""
    problem, dataset = training.problem, training.dataset
    drawn = min(DRAWN, 2e6 * problem.rows / max(problem.size, 1))
    by_class = np.maximum(drawn, DRAWN_OF_A_CLASS * problem.counts.sum() / problem.counts)
    watched = stability.CELLS / (min(len(training.design.variables), stability.MOST) + 1)
    work = _Pass(
        training.design,
        equation,
        dataset.plan.sampling,
        dataset.weight_scale,
        by_class / problem.rows,
        watched / problem.rows,
        not training.rows.in_memory,
        find_class_weights(problem.counts, event_rate),
    )
    with progress.stage("metrics"):
        seen = training.rows.reduce(work.over)
        if not (equation and equation.sampling.matched):
            return seen
        within_sets = evaluate_equation(equation, dataset.tables, equation.sampling.weights)
        return seen._replace(scores=within_sets.scores)


class _Pass(NamedTuple):
    """`drawn` has the share of each class's rows to draw, and `watched` that of all to watch."""

    design: Design
    equation: Equation | None
    sampling: Sampling
    weight_scale: float
    drawn: Array
    watched: float
    bounded: bool
    class_weights: Array

    def over(self, rows: Encoded) -> TrainingPass:
        (table, block), equation, sampling = rows, self.equation, self.sampling
        drawn, watched = self._choose_rows(rows)
        sample = [table.take(drawn)] if len(drawn) else []
        seen = TrainingPass(None, *self._counts(rows), sample, int(table.lines.sum()), [])
        if equation is None:
            return seen
        z = equation.log_odds(Values.of(table), block.x)
        few = table.take(watched if len(self.design.variables) <= stability.MOST else watched[:0])
        weights = block.w[watched] * self.class_weights[block.y[watched]]
        seen = seen._replace(watched=[(few, stability.compute_score(z[:, watched]), weights)])
        if sampling.matched:
            return seen
        # As for new groups, since a group's own effects have seen its outcomes.
        distribution, z = equation.add_effects(block.x, z)
        seen = seen._replace(crossed=int(equation.response.find_crossed(z).sum()))
        return seen._replace(
            scores=sum_scores(distribution, z, block.y, block.weights, self.bounded)
        )

    def _choose_rows(self, rows: Encoded) -> tuple[Array, Array]:
        table, block = rows
        drawn = watched = np.arange(len(table))
        if min(self.drawn.min(), self.watched) < 1:
            lots = np.random.default_rng([len(table), *table.lines[:1]]).random(
                len(table), np.float32
            )
            drawn, watched = (
                np.flatnonzero(lots < self.drawn.max()),
                np.flatnonzero(lots < self.watched),
            )
            drawn = drawn[lots[drawn] < self.drawn[block.y[drawn]]]
        if self.sampling.trials:  # its events and its other trials are on one line
            drawn = drawn[np.unique(table.lines[drawn], return_index=True)[1]]
        return drawn, watched

    def _counts(self, rows: Encoded) -> tuple[dict[str, Array], dict[str, Array]]:
        (table, block), design, classes = rows, self.design, len(self.drawn)
        values = Values.of(table)
        places = {
            a.name: (values.along(a, design.variables), len(a.levels or ()))
            for a in find_categorical_axes(design)
        }
        places |= {
            c.name: (values.codes(c), len(c.levels))
            for c in design.categories
            if c.name not in places
        }

        def by_level(weights: Array | None, codes: Array, levels: int) -> Array:
            cells = codes.astype(int) * classes + block.y
            return np.bincount(cells, weights, levels * classes).reshape(levels, -1).T * 1.0

        counts = {name: by_level(block.weights, *place) for name, place in places.items()}
        if not (name := self.sampling.sampling_weights):
            return counts, {}
        places[""] = np.zeros(len(table)), 1
        people = block.w / (table.number(name) * self.weight_scale)
        return counts, {name: by_level(people, *place) for name, place in places.items()}
