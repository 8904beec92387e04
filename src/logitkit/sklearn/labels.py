"""Many labels in one fit: a binary model for each column of a matrix of 0 and 1."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from sklearn.utils.class_weight import compute_class_weight

from logitkit import progress
from logitkit.engine.blocks.memory import start_threads
from logitkit.engine.linalg import Array
from logitkit.engine.optimize.labels import start_labels
from logitkit.engine.optimize.newton import Effort
from logitkit.engine.responses.multinomial import prepend_reference
from logitkit.errors import InputError
from logitkit.sklearn.fitting import ABSENT
from logitkit.sklearn.record import Record, solve
from logitkit.sklearn.solving import Features, open_problem, penalise


class LabelSettings(NamedTuple):
    """The estimator's parameters, once they are checked. Every label gets the same."""

    C: float
    l1_ratio: float
    intercept: bool
    effort: Effort
    threads: int | None
    verbose: bool


def check_labels(y: Any) -> Array:
    """Return whether each row has each label, shape (rows, labels), with each column contiguous."""
    values = y.toarray() if scipy.sparse.issparse(y) else y
    labels = np.asfortranarray(values == 1)
    if not (labels | (values == 0)).all():
        raise InputError(
            "A y with several columns must have only 0 and 1, with a column for each label. For "
            "several outcomes that each have classes, use MultiOutputClassifier."
        )
    return labels


def weigh_labels(labels: Array, weights: Array, class_weight: Any) -> Array:
    """Return each row's weight for each label, shape (rows, labels).

    `class_weight` applies to the 0 and the 1 of each label. A list has one for each label.
    """
    count = labels.shape[1]
    by_label = class_weight if isinstance(class_weight, list) else [class_weight] * count
    if len(by_label) != count:
        raise InputError(f"class_weight has {len(by_label):,} items, but y has {count:,} labels.")
    result = np.empty(labels.shape, order="F")
    for k, codes in enumerate(labels.T.view(np.uint8)):
        by_class = np.ones(2)
        if _varies(codes, weights):
            by_class = compute_class_weight(
                by_label[k], classes=np.arange(2), y=codes, sample_weight=weights
            )
        result[:, k] = weights * by_class[codes]
    if not result.any(axis=0).all():
        raise InputError("class_weight leaves a label with no row that has any weight.")
    return result


def _varies(codes: Array, weights: Array | None) -> bool:
    """Return whether both a label's 0 and its 1 have any weight."""
    return bool(np.bincount(codes, weights, 2).all())


def fit_labels(
    X: Any, labels: Array, weights: Array | None, starts: Array | None, settings: LabelSettings
) -> tuple[Array, Array, list[Record | None]]:
    """Return the coefficients, (labels, columns), and each label's passes and record.

    `starts` has any coefficients to begin from. A label that never varies has no record, and an
    intercept that makes its one value certain.
    """
    features = Features(X)
    codes = labels.T.view(np.uint8)
    by_label = [None] * len(codes) if weights is None else list(weights.T)
    varying = [k for k in range(len(codes)) if _varies(codes[k], by_label[k])]
    passes = np.zeros(len(codes))
    if starts is None and len(varying) > 1 and np.inf > settings.C and not settings.l1_ratio:
        starts, passes[varying] = _sweep_together(features, labels, weights, varying, settings)

    coefficients = np.zeros((len(codes), 1 + X.shape[1]))
    coefficients[:, 0] = [
        -ABSENT if np.average(y, weights=w) else ABSENT
        for y, w in zip(codes, by_label, strict=True)
    ]
    records: list[Record | None] = [None] * len(codes)

    def finish(k: int) -> None:
        is_usable = starts is not None and abs(starts[k, 0]) != -ABSENT
        start = prepend_reference(starts[k : k + 1]) if starts is not None and is_usable else None
        effort = replace(
            settings.effort, start=start, passes=max(settings.effort.passes - passes[k], 0)
        )
        with (
            progress.print_reports(settings.verbose),
            progress.stage(f"label {k}"),
            open_problem(features, codes[k], by_label[k], settings.intercept, threads=1) as problem,
        ):
            by_class, more_passes, records[k] = solve(
                problem, settings.C, settings.l1_ratio, effort
            )
        coefficients[k] = by_class[1] - by_class[0]
        passes[k] += more_passes

    with start_threads(settings.threads) as runner:
        list(runner.share(finish, varying))
    return coefficients, passes, records


def _sweep_together(
    features: Features,
    labels: Array,
    weights: Array | None,
    varying: list[int],
    settings: LabelSettings,
) -> tuple[Array | None, Array | float]:
    """Return a start for each label's ridge, if the `varying` ones can share sweeps, and their
    passes."""
    chosen = labels[:, varying]
    chosen_weights = np.broadcast_to(1.0, chosen.shape) if weights is None else weights[:, varying]
    strengths = 1 / (settings.C * chosen_weights.sum(axis=0))
    with (
        progress.print_reports(settings.verbose),
        open_problem(
            features, chosen[:, 0].view(np.uint8), None, settings.intercept, settings.threads
        ) as problem,
    ):
        started = start_labels(
            penalise(problem, 0), chosen, chosen_weights, strengths, settings.effort
        )
    if started is None:
        return None, 0
    starts = np.zeros((labels.shape[1], started[0].shape[1]))
    starts[varying] = started[0]
    return starts, started[1]
