"""bins() as a kind of term: learned from the outcome, and then selected."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass

import numpy as np

from logitkit.engine.blocks.source import Source
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.problem import Problem
from logitkit.features.scorecards.bands_file import read_bands
from logitkit.features.scorecards.binning import choose_min_level_count
from logitkit.features.scorecards.learning import BandRules, learn_bins
from logitkit.features.scorecards.options import ScorecardOptions
from logitkit.features.scorecards.record import ScorecardRecord
from logitkit.features.scorecards.selection import select_variables
from logitkit.features.scorecards.shared_bands import count_shared_bands_once
from logitkit.messages import option
from logitkit.model.formula.outcome import Outcome
from logitkit.model.formula.parser import Formula
from logitkit.model.formula.plan import Plan
from logitkit.model.formula.sorting import parse_float
from logitkit.model.formula.supervised import Candidates
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.formula.variables import OTHER, Category, Variable
from logitkit.model.preparation.dataset import Dataset
from logitkit.options import Spec
from logitkit.tables.table import Table


@dataclass(frozen=True)
class Banding:
    """The `SupervisedTerms` of a formula with bins()."""

    rules: BandRules
    max_variables: int | None
    is_penalised: bool

    @classmethod
    def of(cls, spec: Spec, formula: Formula) -> "Banding":
        """Return the banding for these options. It reads any file of bands."""
        options = spec.get_options(ScorecardOptions)
        banded = {factor.subject for term in formula.terms for factor in term if factor.learned}
        rules = BandRules(
            bands={} if options.bands is None else read_bands(options.bands, banded),
            signs={name: sign for name, sign in spec.method.signs.items() if name in banded},
        )
        return cls(rules, options.max_variables, is_penalised=spec.method.shrinkage is not None)

    @property
    def monotone(self) -> Collection[str]:
        return self.rules.signs

    def choose_levels(self, category: Category, plan: Plan) -> Array:
        """Keep the levels that a file of bands names, or else those with enough rows to show a
        risk of their own. A special code is always kept."""
        if named := {row.value for row in self.rules.bands.get(category.name, ())}:
            is_named = np.isin(range(len(category.levels)), list(map(category.find, named)))
            return is_named | (OTHER not in named)  # with no band for the others, none is pooled
        fewest = max(choose_min_level_count(sum(category.counts)), plan.features.min_level_count)
        codes = plan.special_codes.get(category.name, ())
        is_code = np.isin(list(map(parse_float, category.levels)), codes)
        return (np.array(category.counts) >= fewest) | is_code

    def learn(
        self,
        tables: Source[Table],
        plan: Plan,
        outcome: Outcome,
        variables: dict[str, Variable],
        scale: float,
    ) -> tuple[dict[Factor, Factor], Candidates]:
        return learn_bins(tables, plan, outcome, variables, scale, self.rules)

    def select(
        self,
        dataset: Dataset,
        design: Design,
        candidates: Candidates,
        build_problem: Callable[[Design], Problem],
    ) -> tuple[Design, ScorecardRecord]:
        given = self.rules.list_given(dataset.plan)
        if not candidates:
            return design, ScorecardRecord(given_bands=given)
        design, selection = select_variables(
            dataset,
            design,
            candidates,
            build_problem,
            self.is_penalised,
            self.monotone,
            self.max_variables,
        )
        design, sharing = count_shared_bands_once(dataset, design, build_problem)
        return design, ScorecardRecord(selection, given, sharing)


def list_cautions(dataset: Dataset, spec: Spec, record: ScorecardRecord) -> Iterator[str]:
    """Yield the notes on how a model with bins() must be read."""
    non_events, events = dataset.outcome.target.counts
    if events > 2 * non_events and spec.features.positive is None and not spec.sampling.trials:
        yield (
            "Most rows have the event, and a card gives its points against it. If that is the "
            f"good outcome, give {option('positive', dataset.outcome.classes[0])}."
        )
    if spec.is_resampled and record.given_bands:
        yield "The bands that were given are not learned again, so they flatter held-out rows too."
    are_all_given = len(record.given_bands) == sum(f.learned for f in dataset.plan.factors)
    chosen = "weights of evidence" if are_all_given else "bands"
    advice = "" if spec.is_resampled else f" Judge them with {option('cv', 5)}."
    yield f"The {chosen} were chosen using the outcome, so there are no p-values.{advice}"
