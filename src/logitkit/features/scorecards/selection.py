"""Which banded variables go on the card, and why each other one does not."""

from collections.abc import Callable, Collection

import numpy as np
from msgspec.structs import replace

from logitkit import limits, progress
from logitkit.engine.optimize.basis import Basis
from logitkit.engine.optimize.problem import Problem
from logitkit.errors import InputError
from logitkit.features.scorecards.evidence import Evidence
from logitkit.features.scorecards.fates import Fate, Selected
from logitkit.features.scorecards.stepwise import MOST_INFLATION, Stepwise, select_columns
from logitkit.model.formula.terms import Design, Factor
from logitkit.model.preparation.dataset import Dataset

_ALIKE = 0.7  # the correlation from which a variable that adds little is said to repeat another


def select_variables(
    dataset: Dataset,
    design: Design,
    evidence: dict[Factor, Evidence],
    build_problem: Callable[[Design], Problem],
    is_penalised: bool,
    monotone: Collection[str],
    most: int | None,
) -> tuple[Design, list[Selected]]:
    """Return the design with the weights of evidence that earn a place, and each one's record.

    They are judged beside the other terms, unless the fit `is_penalised`, when those may be many.
    The bands of the `monotone` variables had to follow a sign. At `most` so many variables are
    kept.
    """
    fates: dict[Factor, tuple[Fate, str, float | None]] = {}
    for factor, own in evidence.items():
        if own.is_leak and not (own.is_given or (len(evidence) == 1 and factor.woe[1:])):
            fates[factor] = "leak", "", None
        elif not np.ptp(factor.woe):
            fates[factor] = "against" if factor.subject in monotone else "flat", "", None
    if candidates := [factor for factor in evidence if factor not in fates]:
        if len(candidates) > limits.CANDIDATES:
            raise InputError(
                f"{len(candidates):,} variables have bands; the limit is {limits.CANDIDATES:,}. "
                "Name fewer in the formula."
            )
        beside = [] if is_penalised else [t for t in design.terms if t[0] not in evidence]
        trial = Design(design.variables, [*beside, *zip(candidates)], offset=design.offset)
        with progress.stage("selection"):
            fates |= _run_stepwise(
                dataset, build_problem(trial), candidates, len(evidence), most or len(candidates)
            )
    kept = [k for k, t in enumerate(design.terms) if fates.get(t[0], ["kept"])[0] == "kept"]
    records = [
        Selected(factor.subject, *fates[factor], own.information_value, own.is_leak)
        for factor, own in evidence.items()
    ]
    return replace(design.of_terms(kept)[0], offset=design.offset), records


def _run_stepwise(
    dataset: Dataset, problem: Problem, candidates: list[Factor], tried: int, most: int
) -> dict[Factor, tuple[Fate, str, float | None]]:
    """The candidates, of those `tried`, are the problem's last columns. A hurdle allows for each
    band's having been fitted to these rows."""
    moments, free, count = problem.moments, problem.varying, len(candidates)
    basis = Basis.of(moments, moments.mean, np.where(moments.sd > 0, moments.sd, 1), free)
    likelihood, hurdles = problem.likelihood(basis), np.zeros(len(moments.mean) + 1)
    hurdles[-count:] = [len(factor.woe) / 2 for factor in candidates]
    share = dataset.tally.effective_scale(dataset.plan.sampling) / dataset.weight_scale
    start, rows = problem.start(basis)[0], share * likelihood.weight
    if not hurdles[free].any():
        return dict.fromkeys(candidates, ("flat", "", None))
    found = select_columns(likelihood, start, rows, hurdles[free], tried, most)
    first = len(hurdles) - count
    by_place = {k: candidates[j - first] for k, j in enumerate(free) if j >= first}
    fates: dict[Factor, tuple[Fate, str, float | None]] = {}
    for k, factor in by_place.items():
        others = [j for j in by_place if found.kept[j]]
        nearest = max(others, key=lambda j: found.correlations[k, j], default=k)
        fate = _judge(found, k, nearest, len(others) >= most)
        like = by_place[nearest].subject if fate == "repeat" else ""
        fates[factor] = fate, like, float(found.inflation[k]) if found.kept[k] else None
    return dict.fromkeys(candidates, ("flat", "", None)) | fates


def _judge(found: Stepwise, k: int, nearest: int, is_full: bool) -> Fate:
    """`nearest` is the kept column that is most like column k, or k if there is none."""
    if found.kept[k]:
        return "kept"
    is_alike = nearest != k and found.correlations[k, nearest] > _ALIKE
    if found.adds[k] and found.inflation[k] <= MOST_INFLATION:
        if not found.has_right_sign[k]:
            return "sign"
        return "limit" if is_full else "repeat" if is_alike else "unsettling"
    return "repeat" if is_alike else "unsettling" if found.adds[k] else "weak"
