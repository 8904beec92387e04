"""The bootstrap correction for optimism (Harrell, Lee and Mark, 1996).

A model looks better on the rows that it was fitted to than it will on new ones. To measure by how
much, it is fitted again to each resample. That fit's *optimism* is its metric on the resample minus
its metric on the original rows. The mean optimism is then subtracted from the training metric.
"""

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
# Given a source of randomness, one resample.
_Sampler = Callable[[np.random.Generator], Times]

# A batch has as many resamples as keep their design matrices within this many entries in all.
_BATCH_ENTRIES = 2**17


def correct_optimism(
    training: Training, whole: Refit, dataset: Dataset, fit: Fitter, count: int, seed: int
) -> Corrected:
    """Return the training metrics less their mean optimism over `count` resamples.

    `whole` is the fit to all the rows, and `fit` repeats its procedure on a resample. A small plain
    model's resamples are fitted in batches instead, and `fit` takes only those that fail there.
    """
    copies_column = None
    if not get_resampling_unit(dataset.plan.sampling):
        copies_column = find_copies_column(dataset.tables, dataset.plan)
    draw = _make_sampler(dataset, copies_column)
    reweighted = Reweighted.of(training, whole.estimate, copies_column)
    batch_size = max(_BATCH_ENTRIES // reweighted.x.size, 1) if reweighted else 1

    optimisms = []
    tally = Counter[str]()
    last_error = ""
    for start in range(0, count, batch_size):
        with progress.stage(f"resample {start + 1} of {count}", start / count):
            # Each resample has its own seed, so that it does not depend on the size of a batch.
            numbers = range(start, min(start + batch_size, count))
            resamples = [draw(np.random.default_rng([seed, number])) for number in numbers]
            batch_optimisms = reweighted.optimisms(resamples) if reweighted else [None]
            for times, optimism in zip(resamples, batch_optimisms, strict=True):
                if optimism is None:
                    try:
                        optimism = _measure_optimism(dataset, times, copies_column, fit, tally)
                    except InputError as error:
                        tally["failed"] += 1
                        last_error = error.message
                        continue
                optimisms.append(optimism)
    if not optimisms:
        raise InputError(
            f"No resample could be fitted, so leave out {option('bootstrap')}. {last_error}"
        )

    # Each figure is averaged over the resamples that have it.
    mean_optimism = np.ma.masked_invalid(optimisms).mean(axis=0).filled(np.nan)
    training_scores, _ = _evaluate(whole, dataset)
    corrected = _compute_figures(training_scores) - mean_optimism
    figures: dict[str, Any] = dict(zip(FIGURES, map(keep_finite, corrected), strict=True))
    return Corrected(
        **figures,
        resamples=count,
        separated=tally["separated"],
        failed=tally["failed"],
        incomplete=tally["incomplete"],
    )


def _compute_figures(scores: Scores) -> Array:
    """Return the FIGURES, shape (figures,), with NaN for any that does not exist."""
    metrics = add_calibration(compute_metrics(scores, level=None), scores)
    return np.array([getattr(metrics, name) for name in FIGURES], float)


def _make_sampler(dataset: Dataset, copies_column: str | None) -> _Sampler:
    """Return a sampler that draws the data's independent units, with replacement."""
    if get_resampling_unit(dataset.plan.sampling):
        return _make_cluster_sampler(dataset)
    return _make_row_sampler(dataset, copies_column)


def _make_cluster_sampler(dataset: Dataset) -> _Sampler:
    """Return a sampler of whole clusters, matched sets or groups."""
    keys_of = partial(hash_resampling_units, sampling=dataset.plan.sampling)
    keys = list_distinct_keys(dataset.tables, keys_of)

    def draw(random: np.random.Generator) -> Times:
        times = np.bincount(random.integers(len(keys), size=len(keys)), minlength=len(keys))
        return lambda table: times[np.searchsorted(keys, keys_of(table))]

    return draw


def _make_row_sampler(dataset: Dataset, copies_column: str | None) -> _Sampler:
    """Return a sampler of rows, or of the copies that the weights in `copies_column` stand for.

    It draws from all the rows at once, and each part of the table then reads its own slice.
    """

    def describe_part(table: Table) -> tuple[object, int, Array]:
        copies = table.number(copies_column) if copies_column else np.empty(0)
        return identify_part(table), len(table), copies

    slices = {}
    copies_by_part = []
    row_count = 0
    for key, length, part_copies in dataset.tables.each(describe_part):
        slices[key] = slice(row_count, row_count + length)
        copies_by_part.append(part_copies)
        row_count += length
    copies = np.concatenate(copies_by_part)

    def draw(random: np.random.Generator) -> Times:
        if copies_column:
            times = random.multinomial(int(copies.sum()), copies / copies.sum())
        else:
            times = np.bincount(random.integers(row_count, size=row_count), minlength=row_count)
        return lambda table: times[slices[identify_part(table)]]

    return draw


def _resample(times_of: Times, copies_column: str | None, table: Table) -> Table:
    """Return one part of a resample.

    With a `copies_column`, a row's number of draws becomes its weight. Otherwise the row is
    repeated. Its repeats are numbered from 0 in the column COPY, so that a group which is drawn
    twice counts as two groups.
    """
    times = times_of(table)
    if copies_column:
        reweighted = replace(table, others=table.others | {copies_column: times.astype(float)})
        return reweighted.take(np.flatnonzero(times))
    repeated = table.take(np.arange(len(table)).repeat(times))
    first_repeats = times.cumsum() - times
    repeat_numbers = np.arange(times.sum()) - first_repeats.repeat(times)
    return replace(repeated, others=repeated.others | {COPY: repeat_numbers.astype(float)})


def _measure_optimism(
    dataset: Dataset, times: Times, copies_column: str | None, fit: Fitter, tally: Counter[str]
) -> Array:
    """Return one resample's optimism from a whole new fit, shape (figures,), or raise InputError.

    The `tally` counts the fit if it is separated, and if it cannot score all the original rows.
    """
    resample = dataset.fold(dataset.tables.map(partial(_resample, times, copies_column)))
    refit = fit(replace(resample, plan=replace(resample.plan, resampled=True)))
    if not refit.estimate.is_usable:
        raise InputError("The fit did not converge.")
    on_resample, _ = _evaluate(refit, resample)
    on_original, unscored = _evaluate(refit, dataset)
    tally.update(separated=bool(refit.estimate.separation), incomplete=bool(unscored))
    return np.asarray(_compute_figures(on_resample) - _compute_figures(on_original))


def _evaluate(refit: Refit, dataset: Dataset) -> tuple[Scores, int]:
    """Return the sums behind a fit's metrics on these rows, and how many it could not score."""
    evaluation = refit.evaluate(dataset.tables)
    if evaluation.scores is None:
        raise InputError("No row could be scored.")
    return evaluation.scores, evaluation.rows - evaluation.used
