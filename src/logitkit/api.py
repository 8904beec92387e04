"""The functions that users call."""

import warnings
from dataclasses import fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from logitkit import files, progress
from logitkit.errors import FitWarning, InputError
from logitkit.files import PathLike
from logitkit.fitted import Evaluation, Fit, Model
from logitkit.fitting.estimation import estimate
from logitkit.fitting.paths import path_of
from logitkit.fitting.preparation import prepared
from logitkit.fitting.request import Request
from logitkit.fitting.training import Data, Training
from logitkit.inference import hypotheses
from logitkit.model import storage
from logitkit.model.analysis import Path
from logitkit.model.results import Test
from logitkit.pipeline import conclude
from logitkit.present import findings, paper
from logitkit.scoring.evaluation import assess
from logitkit.spec import Judging, Options
from logitkit.spec.values import POSITIVE

_PATH_TOLERANCE = 1e-6
_NOT_FOR_PATHS = [
    entry.name for entry in fields(Options) if entry.metadata["group"] == "Inference"
] + ["penalty", "strength", "solver", "on_separation"]


def fit(
    data: Any,
    formula: str | None = None,
    *,
    y: Any = None,
    out: PathLike | None = None,
    report: PathLike | None = None,
    plots: PathLike | None = None,
    table: PathLike | None = None,
    **options: Any,
) -> Fit:
    """Fit a logistic regression.

    `data` is a path, a data frame, a dict of columns, an array or a sparse matrix. The target is
    the left side of `formula`, or `y`, or the last column. Every flag of `logitkit fit` is a
    keyword, with underscores; one that names a column also takes the column's values.

    Raises InputError for input that is refused, and warns with FitWarning of separation and of a
    fit that did not converge.
    """
    request = Request.of(data, formula, y, options)
    drawn = report is not None or plots is not None
    inputs = files.inputs(data)
    files.check_outputs([out, report, table], inputs)
    if plots is not None:
        files.check_folder(plots, inputs)
    if drawn and not request.options.covariance:
        raise InputError("--report and --plots cannot be combined with --no-covariance.")
    if table is not None:
        paper.table_format(table)
        request = request.with_tests()
    with progress.stage("fit"), prepared(request) as rows:
        found = estimate(Data.of(rows.tables, rows.plan), exact=request.options.covariance)
        result = Fit(**vars(conclude(rows, found, drawn)), inputs=inputs)
    saves = [
        (out, result.model.save),
        (table, result.save_table),
        (report, result.save_report),
        (plots, result.save_plots),
    ]
    for place, save in saves:
        if place is not None:
            save(place)
    if said := findings.warnings(result.results):
        warnings.warn(" ".join(said), FitWarning, stacklevel=2)
    return result


def path(
    data: Any,
    formula: str | None = None,
    *,
    y: Any = None,
    l1_ratio: float = 1.0,
    strengths: ArrayLike | None = None,
    **options: Any,
) -> Path:
    """Penalised estimates at each of the strengths: by default 100, from one that keeps no term."""
    given = None if strengths is None else np.ravel(strengths)
    if given is not None and not (len(given) and all(map(POSITIVE.accepts, given.tolist()))):
        raise InputError("The strengths must be a list of numbers above 0, or be left out.")
    odd = {name for name in _NOT_FOR_PATHS if options.get(name) is not None}
    if odd or options.get("degree") == "auto":
        refused = min(odd, default="degree='auto'")
        raise InputError(
            f"A path has only estimates, at a fixed degree and l1_ratio. Leave out {refused}."
        )
    request = Request.of(
        data, formula, y, options | {"penalty": "elasticnet", "l1_ratio": l1_ratio}
    )
    penalty = request.options.shrinkage
    assert penalty is not None
    with progress.stage("path"), prepared(request) as rows:
        training = Training.of(Data.of(rows.tables, rows.plan), int(request.options.degree))
        found = path_of(training, penalty, given, _PATH_TOLERANCE)
    said = []
    if not found.converged.all():
        said.append("The path did not converge at every strength: see `converged`.")
    if dropped := rows.read - training.data.tally.rows:
        said.append(f"Dropped {dropped:,} rows with gaps.")
    said += [f"Left out {', '.join(rows.left_out)}."] if rows.left_out else []
    if said:
        warnings.warn(" ".join(said), FitWarning, stacklevel=2)
    return found


def load(path: PathLike) -> Model:
    """Open a saved model."""
    return Model(*storage.load(path), files.inputs(path), loaded=True)


def evaluate(
    model: Model | Fit | PathLike,
    data: Any,
    *,
    y: Any = None,
    report: PathLike | None = None,
    **options: Any,
) -> Evaluation:
    """Judge a model on labelled rows. The keywords are the flags of `logitkit evaluate`."""
    model = _model(model)
    inputs = model.inputs + files.inputs(data)
    files.check_outputs([report], inputs)
    judged = assess(model.equation, model.results, data, y, Judging.of(options))
    result = Evaluation(**vars(judged), inputs=inputs)
    if report is not None:
        result.save_report(report)
    return result


def compare(first: Model | Fit | PathLike, second: Model | Fit | PathLike) -> Test:
    """The likelihood-ratio test of two nested fits of the same rows."""
    one, other = _model(first), _model(second)
    return hypotheses.compare((one.equation, one.results), (other.equation, other.results))


def _model(model: Model | Fit | PathLike) -> Model:
    return (
        model
        if isinstance(model, Model)
        else model.model
        if isinstance(model, Fit)
        else load(model)
    )
