"""The functions that users call. Each keyword is a flag of the command, with underscores."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from logitkit import files, pipeline
from logitkit.errors import InputError, refuse_unknown
from logitkit.features.papers import markup
from logitkit.features.papers.odds_table import tabulate_models
from logitkit.features.papers.options import Describing
from logitkit.features.scan.options import Scanning
from logitkit.features.scorecards.card import Scorecard
from logitkit.files import PathLike
from logitkit.fitted import Description, Evaluation, Fit, Model, Summary, warn
from logitkit.inference import nested
from logitkit.inference.predict.evaluation import evaluate_rows
from logitkit.inference.predict.paired import compare_aucs
from logitkit.messages import option
from logitkit.model import storage
from logitkit.model.analysis import Path
from logitkit.model.preparation.request import Request
from logitkit.model.results import Test
from logitkit.options import (
    PARTS,
    Evaluating,
    Features,
    Inference,
    Loading,
    Method,
    Reading,
    Sampling,
    Scale,
    Wording,
)
from logitkit.options.outputs import Outputs, Pictures
from logitkit.options.signatures import take_arguments
from logitkit.options.values import POSITIVE, Pairs, list_texts, select_options
from logitkit.output.report import findings
from logitkit.output.report.tables import Table
from logitkit.tables.loading import is_path

Column = str | ArrayLike | None  # a column's name, or its values


@dataclass(frozen=True)
class _TrainingArguments(Loading, Method, Sampling, Features):
    """The arguments that `fit` and `path` share."""

    data: Any
    formula: Column = None  # or the target's values, as in fit(X, y)
    _: KW_ONLY
    y: Column = None
    # In Python, an option that names a column also takes the column's values.
    offset: Column = None  # type: ignore[assignment]
    frequency_weights: Column = None  # type: ignore[assignment]
    sampling_weights: Column = None  # type: ignore[assignment]
    trials: Column = None  # type: ignore[assignment]
    cluster: Column = None  # type: ignore[assignment]
    survey_strata: Column = None  # type: ignore[assignment]
    # Only a formula sets these.
    binned: bool = field(init=False)
    nominal: tuple[str, ...] = field(init=False)
    only_describes: bool = field(init=False)
    group: tuple[str, ...] = field(init=False)
    matched: bool = field(init=False)
    random_terms: tuple[Any, ...] = field(init=False)
    # The table's names set these.
    nested_cluster: tuple[str, ...] = field(init=False)
    replicate_columns: tuple[str, ...] = field(init=False)


@dataclass(frozen=True)
class _FitArguments(Outputs, Scale, Wording, Inference, _TrainingArguments):
    pass


@take_arguments(_FitArguments)
def fit(data: Any, formula: Column = None, *, y: Column = None, **options: Any) -> Fit:
    """Fit a logistic regression. Return a frozen `Fit`, whose `model` scores new rows.

    `data` is a path, a data frame, a dict of columns, an array or a sparse matrix. The target is
    the left side of `formula`, or `y`, as in `fit(X, y)`, or the last column. `logitkit fit
    --help-all` describes every keyword; one that names a column also takes its values.

    Raises InputError for input that is refused, and warns with FitWarning of separation and of a
    fit that did not converge.
    """
    request = Request.of(data, formula, y, select_options(options, *PARTS))
    outputs = Outputs.of(select_options(options, Outputs))
    table, describe = outputs.table, outputs.describe
    spec, inputs = request.spec, files.identify_inputs(data, request.spec.features.bands)
    if spec.inference.subgroups and is_path(data) and str(data) == "-":
        raise InputError(
            f"{option('subgroups')} reads the data again for each. Save it to a file first."
        )
    drawn = outputs.report is not None or outputs.plots is not None
    _check_outputs([outputs.out, outputs.report, table, describe], outputs, inputs)
    if drawn and not spec.inference.covariance:
        raise InputError(
            f"{option('report')} and {option('plots')} cannot be combined with "
            f"{option('covariance', False)}."
        )
    for name in filter(None, [table, describe]):
        markup.choose_table_format(name)
    if outputs.report is not None and spec.can_diagnose:
        spec = replace(spec, inference=replace(spec.inference, diagnostics=True))
        request = replace(request, spec=spec)
    if table is not None:  # it shows each variable's test, if the method has any
        inference = replace(spec.inference, tests=spec.has_errors)
        request = replace(request, spec=replace(spec, inference=inference))
    result = Fit(**vars(pipeline.analyse(request, drawn, describe is not None)), inputs=inputs)
    if spec.scale != Scale():
        Scorecard.of(result.equation, spec.scale)  # which refuses a model that is no card
    saves: list[tuple[PathLike | None, Callable[[PathLike], object]]] = [
        (outputs.out, result.model.save),
        (table, result.save_table),
        (describe, result.save_description),
        (outputs.report, result.save_report),
        (
            outputs.plots,
            partial(result.save_plots, plot_format=outputs.plot_format, plot=outputs.plot),
        ),
    ]
    for place, save in saves:
        if place is not None:
            save(place)
    warn(findings.list_warnings(result.equation, result.results))
    return result


@dataclass(frozen=True, kw_only=True)
class _PathArguments(_TrainingArguments):
    strengths: ArrayLike | None = None
    l1_ratio: float = 1.0
    degree: int = 1
    # A path is always penalised, has no standard errors, and chooses nothing by resampling.
    imputations: int | None = field(init=False)
    auxiliary: str = field(init=False)
    robust: bool = field(init=False)
    replicate_weights: str | None = field(init=False)
    replicates: str | None = field(init=False)
    correlation: str | None = field(init=False)
    cluster: str | None = field(init=False)
    survey_strata: str | None = field(init=False)
    conventional: bool = field(init=False)
    event_rate: float | None = field(init=False)
    firth: bool = field(init=False)
    on_separation: str = field(init=False)
    penalty: str | None = field(init=False)
    strength: float | None = field(init=False)
    solver: str = field(init=False)
    learning_rate: float | None = field(init=False)
    iterations: int | None = field(init=False)
    seed: int = field(init=False)


@take_arguments(_PathArguments)
def path(
    data: Any,
    formula: Column = None,
    *,
    y: Column = None,
    strengths: ArrayLike | None = None,
    **options: Any,
) -> Path:
    """Return penalised estimates at each strength: by default 100, from one that keeps no term."""
    implied = {"penalty": "elasticnet", "l1_ratio": _PathArguments.l1_ratio}
    keywords = select_options(implied | options, *PARTS)
    given = None if strengths is None else np.ravel(strengths)
    if given is not None and not (len(given) and all(map(POSITIVE.accepts, given.tolist()))):
        raise InputError("The strengths must be a list of numbers above 0, or be left out.")
    if isinstance(options.get("degree"), str):
        raise InputError("A path has a fixed degree. Give a number.")
    result, sentences = pipeline.trace_path(Request.of(data, formula, y, keywords), given)
    warn(sentences)
    return result


@dataclass(frozen=True)
class _ScanArguments(Scanning, _TrainingArguments):
    _: KW_ONLY
    each: Any = None
    ci: str | None = None
    # Each fit is unpenalised, drops its own incomplete rows, and runs on this machine.
    target: str | None = field(init=False)
    missing: str = field(init=False)
    imputations: int | None = field(init=False)
    auxiliary: str = field(init=False)
    degree: int = field(init=False)
    on_separation: str = field(init=False)
    penalty: str | None = field(init=False)
    l1_ratio: float | None = field(init=False)
    strength: float | None = field(init=False)
    penalty_factor: str = field(init=False)
    sign: str = field(init=False)
    event_rate: float | None = field(init=False)
    bands: str | None = field(init=False)
    max_variables: int | None = field(init=False)
    standardize: bool = field(init=False)
    solver: str = field(init=False)
    learning_rate: float | None = field(init=False)
    iterations: int | None = field(init=False)
    seed: int = field(init=False)
    workers: int | None = field(init=False)
    scheduler: str | None = field(init=False)


@take_arguments(_ScanArguments)
def scan(data: Any, formula: str | None = None, *, y: Column = None, **options: Any) -> Table:
    """Add each of many columns to the model in turn. Return a table with a row for each:
    its `estimate`, `se`, `p`, Benjamini and Hochberg's `q`, `rows`, `method` and `outcome`.

    `each` is a pattern such as "snp*", a list of names or patterns, or a matrix with a row for each
    of the data's. By default it is every column that has no other role.
    """
    from logitkit.features.scan import scanning as scanning

    asked, inputs = Scanning.of(select_options(options, Scanning)), files.identify_inputs(data)
    request = Request.of(data, formula, y, select_options(options, *PARTS))
    if not (formula and request.target and request.spec.has_errors):
        raise InputError("A scan's formula needs an outcome and no bins(), as in 'y ~ age + sex'.")
    _check_outputs([asked.out], Pictures(plots=asked.plots, plot_format=asked.plot_format), inputs)
    if asked.out is not None and not str(asked.out).lower().endswith(".csv"):
        raise InputError(f"A scan's table is written as .csv, not as {asked.out}.")
    rows, equation = scanning.scan_columns(request, asked.each)
    table = scanning.build_table(rows, findings.name_outcome(equation, {}, in_full=True))
    if asked.out is not None:
        files.write(asked.out, markup.format_csv(table), inputs)
    if asked.plots is not None:
        from logitkit.output.plots.gallery import save

        save(table, asked.plots, asked.plot_format or "png", inputs)
    return Table(table)


@dataclass(frozen=True)
class _DescribeArguments(Describing, Reading):
    data: Any
    columns: str | Sequence[str] | None = None
    _: KW_ONLY
    where: str | None = None
    categorical: Sequence[str] | str = ()
    levels: Pairs = ()
    case: str | None = None
    min_level_count: int = 0
    file_weights: bool = True
    frequency_weights: Column = None
    sampling_weights: Column = None
    label: Pairs = ()


@take_arguments(_DescribeArguments)
def describe(data: Any, columns: str | Sequence[str] | None = None, **options: Any) -> Description:
    """Return a paper's Table 1: these `columns`, as in "age + sex", in each group of the column
    `by`, with their missing values and standardised differences."""
    asked, inputs = Describing.of(select_options(options, Describing)), files.identify_inputs(data)
    files.check_outputs([asked.table], inputs)
    if asked.table is not None:
        markup.choose_table_format(asked.table)
    request = Request.of_description(data, columns, asked.by, select_options(options, *PARTS))
    result = Description(pipeline.describe_sample(request), inputs)
    if asked.table is not None:
        result.save_table(asked.table)
    return result


@dataclass(frozen=True)
class _TabulateArguments(Wording):
    models: Mapping[str, Model | Fit | PathLike]
    table: PathLike | None = None


@take_arguments(_TabulateArguments)
def tabulate(
    models: Mapping[str, Model | Fit | PathLike], table: PathLike | None = None, **options: Any
) -> Summary:
    """Return the odds ratios of some named models side by side, and write them to any `table`."""
    if not (isinstance(models, Mapping) and models):
        raise InputError(
            "Give the models by their columns' names, as in {'Crude': a, 'Adjusted': b}."
        )
    held, wording = (
        {str(name): _get_model(each) for name, each in models.items()},
        Wording.of(options),
    )
    labels = wording.labels([name for each in held.values() for name in each.equation.names])
    paper = tabulate_models(
        {name: (m.equation, m.results.reword(labels, wording.digits)) for name, m in held.items()}
    )
    if table is not None:
        inputs = tuple(path for each in held.values() for path in each.inputs)
        files.write(table, markup.write_tables([paper], table), inputs)
    return Summary.of([paper.section])


def load(path: PathLike) -> Model:
    """Open a saved model."""
    return Model(*storage.load(path), files.identify_inputs(path), loaded=True)


@dataclass(frozen=True)
class _EvaluateArguments(Pictures, Evaluating):
    model: Model | Fit | PathLike
    data: Any
    _: KW_ONLY
    y: ArrayLike | None = None


@take_arguments(_EvaluateArguments)
def evaluate(
    model: Model | Fit | PathLike, data: Any, *, y: ArrayLike | None = None, **options: Any
) -> Evaluation:
    """Return a model's metrics, calibration, gains and confusion matrix on labelled rows; and on
    any rows, how far they have drifted from the training rows."""
    evaluating, model = Evaluating.of(select_options(options, Evaluating)), _get_model(model)
    pictures = Pictures.of(select_options(options, Pictures))
    inputs = model.inputs + files.identify_inputs(data)
    _check_outputs([pictures.report], pictures, inputs)
    result = Evaluation(
        **vars(evaluate_rows(model.equation, model.results, data, y, evaluating)), inputs=inputs
    )
    if pictures.report is not None:
        result.save_report(pictures.report)
    if pictures.plots is not None:
        result.save_plots(pictures.plots, pictures.plot_format, pictures.plot)
    return result


@dataclass(frozen=True)
class _CompareArguments(Reading):
    first: Model | Fit | PathLike
    second: Model | Fit | PathLike
    data: Any = None
    _: KW_ONLY
    y: ArrayLike | None = None


@take_arguments(_CompareArguments)
def compare(
    first: Model | Fit | PathLike,
    second: Model | Fit | PathLike,
    data: Any = None,
    *,
    y: ArrayLike | None = None,
    **options: Any,
) -> Test:
    """Return the likelihood-ratio test of two nested fits of the same rows; or with labelled
    `data`, DeLong's paired test of any two models' AUCs on it."""
    keywords, one, other = select_options(options, Reading), _get_model(first), _get_model(second)
    if data is not None:
        level, dispersion = one.results.level, min(one.results.inflation, other.results.inflation)
        return compare_aucs(
            one.equation, other.equation, level, dispersion, data, y, Reading.of(keywords)
        )
    if y is not None or any(setting is not None for setting in keywords.values()):
        raise InputError("Options for reading need labelled rows to compare the models on.")
    return nested.compare((one.equation, one.results), (other.equation, other.results))


def _check_outputs(
    outputs: list[PathLike | None], pictures: Pictures, inputs: files.Inputs
) -> None:
    """Refuse, before any work, files that would replace an input, one another or a plot."""
    folder, plot_format = pictures.plots, pictures.plot_format
    files.check_outputs(outputs, inputs)
    if folder is not None:
        from logitkit.output.plots.gallery import CAPTIONS

        for name in set(list_texts(pictures.plot)) - CAPTIONS.keys():
            raise refuse_unknown("plot", name, CAPTIONS)
        place = files.check_folder(folder, inputs + files.identify_inputs(*outputs))
        plots = [place / f"{name}.{plot_format or 'png'}" for name in CAPTIONS]
        files.check_outputs(
            plots if place.exists() else [], inputs + files.identify_inputs(*outputs)
        )
    elif plot_format or pictures.plot:
        flag = option("plot_format") if plot_format else option("plot")
        raise InputError(f"{flag} is for the files in {option('plots')}, so it needs that.")


def _get_model(model: Model | Fit | PathLike) -> Model:
    if isinstance(model, Fit):
        return model.model
    return model if isinstance(model, Model) else load(model)
