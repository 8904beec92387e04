"""Harrell's correction for optimism: fit again to each resample, and see how much better the fit
does on that than on the rows themselves."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from logitkit import progress
from logitkit.engine.linalg import Array
from logitkit.errors import InputError
from logitkit.inference.metrics.calibration import add_calibration
from logitkit.inference.metrics.scores import Scores, compute_metrics
from logitkit.inference.resampling.folds import (
    find_copies_column,
    identify_part,
    list_distinct_keys,
)
from logitkit.inference.resampling.reweighting import FIGURES, Reweighted, Times
from logitkit.inference.resampling.validation import Refit
from logitkit.messages import option
from logitkit.model.formula.units import COPY, get_resampling_unit, hash_resampling_units
from logitkit.model.preparation.dataset import Dataset
from logitkit.model.preparation.training import Training
from logitkit.model.record import keep_finite
from logitkit.model.validation import Corrected
from logitkit.tables.table import Table

Fitter = Callable[[Dataset], Refit]


def correct_optimism(
    training: Training, whole: Refit, dataset: Dataset, fit: Fitter, count: int, seed: int
) -> Corrected:
    """Return the training metrics less their mean optimism over `count` resamples (Harrell, Lee and
    Mark, 1996)."""
    optimisms, tally, refusal = [], Counter[str](), ""
    copies = (
        None
        if get_resampling_unit(dataset.plan.sampling)
        else find_copies_column(dataset.tables, dataset.plan)
    )
    draw, reweighted = (
        _make_sampler(dataset, copies),
        Reweighted.of(training, whole.estimate, copies),
    )
    step = max(2**17 // reweighted.x.size, 1) if reweighted else 1
    for start in range(0, count, step):
        with progress.stage(f"resample {start + 1} of {count}", start / count):
            drawn = [
                draw(np.random.default_rng([seed, k]))
                for k in range(start, min(start + step, count))
            ]
            quick = reweighted.optimisms(drawn) if reweighted else [None]
            for times, gain in zip(drawn, quick, strict=True):
                try:
                    optimisms.append(
                        _refit(dataset, times, copies, fit, tally) if gain is None else gain
                    )
                except InputError as error:
                    tally["failed"], refusal = tally["failed"] + 1, error.message
    if not optimisms:
        raise InputError(
            f"No resample could be fitted, so leave out {option('bootstrap')}. {refusal}"
        )
    optimism = np.ma.masked_invalid(optimisms).mean(axis=0).filled(np.nan)
    figures = _compute_figures(_evaluate(whole, dataset)[0]) - optimism
    counts = {name: tally[name] for name in ("separated", "failed", "incomplete")}
    named: dict[str, Any] = dict(zip(FIGURES, map(keep_finite, figures), strict=True)) | counts
    return Corrected(**named, resamples=count)


def _compute_figures(totals: Scores) -> Array:
    made = add_calibration(compute_metrics(totals, None), totals)
    return np.array([getattr(made, name) for name in FIGURES], float)


def _make_sampler(dataset: Dataset, copies: str | None) -> Callable[[np.random.Generator], Times]:
    """Of whole clusters, sets or groups; else of rows, or of the copies that they stand for."""
    sampling, tables = dataset.plan.sampling, dataset.tables
    if get_resampling_unit(sampling):
        keys_of = partial(hash_resampling_units, sampling=sampling)
        keys = list_distinct_keys(tables, keys_of)

        def of_units(random: np.random.Generator) -> Times:
            times = np.bincount(random.integers(len(keys), size=len(keys)), minlength=len(keys))
            return lambda table: times[np.searchsorted(keys, keys_of(table))]

        return of_units
    parts = list(
        tables.each(
            lambda t: (identify_part(t), len(t), t.number(copies) if copies else np.empty(0))
        )
    )
    ends = np.cumsum([rows for _, rows, _ in parts]).tolist()
    places = {
        name: slice(end - rows, end) for (name, rows, _), end in zip(parts, ends, strict=True)
    }
    weights = np.concatenate([each for *_, each in parts])

    def of_rows(random: np.random.Generator) -> Times:
        if copies:
            times = random.multinomial(int(weights.sum()), weights / weights.sum())
        else:
            times = np.bincount(random.integers(ends[-1], size=ends[-1]), minlength=ends[-1])
        return lambda table: times[places[identify_part(table)]]

    return of_rows


def _resample(times_of: Times, copies: str | None, table: Table) -> Table:
    times = times_of(table)
    if copies:
        return replace(table, others=table.others | {copies: times * 1.0}).take(
            np.flatnonzero(times)
        )
    drawn = table.take(np.arange(len(table)).repeat(times))
    copy = np.arange(times.sum()) - (times.cumsum() - times).repeat(times)
    return replace(drawn, others=drawn.others | {COPY: copy * 1.0})


def _refit(
    dataset: Dataset, times: Times, copies: str | None, fit: Fitter, tally: Counter[str]
) -> Array:
    """Return the figures of a whole new fit on its resample, less those on the rows themselves."""
    resample = dataset.fold(dataset.tables.map(partial(_resample, times, copies)))
    refit = fit(replace(resample, plan=replace(resample.plan, resampled=True)))
    if not refit.estimate.is_usable:
        raise InputError("The fit did not converge.")
    (own, _), (whole, unscored) = (_evaluate(refit, rows) for rows in (resample, dataset))
    tally.update(separated=bool(refit.estimate.separation), incomplete=bool(unscored))
    return np.asarray(_compute_figures(own) - _compute_figures(whole))


def _evaluate(refit: Refit, rows: Dataset) -> tuple[Scores, int]:
    """Also counts the rows that could not be scored."""
    totals, _, count, used = refit.evaluate(rows.tables)
    if totals is None:
        raise InputError("No row could be scored.")
    return totals, count - used
