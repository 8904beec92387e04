"""Bring the content of an older model file up to the current format, one format at a time."""

from typing import Any

import msgspec

from logitkit.engine.responses import choose_unordered
from logitkit.model.formula.terms import INTERCEPT

Content = dict[str, Any]

# The fields of format 3's results that each part of format 4's has.
_PARTS = {
    "sample": (
        "where", "left_out", "counts", "people", "groups", "score_shares", "variable_shares",
    ),
    "restrictions": ("aliased", "confounded", "signs", "held"),
    "uncertainty": (
        "errors", "clusters", "strata", "replicates", "df", "small_sample", "conventional",
        "dispersion",
    ),
    "validation": ("metrics", "cv", "bootstrap", "ks", "cutoffs", "diagnostics"),
    "estimates": ("odds_ratios", "contrasts", "crude", "effects", "risks"),
    "hypotheses": ("tests", "term_tests", "goodness_of_fit", "proportional_odds"),
}  # fmt: skip
# And those that each feature's record has.
_RECORDS = {
    "scorecards": ("selection", "given_bands"),
    "imputation": ("imputation",),
    "multilevel": ("random", "integration"),
    "gee": ("correlation",),
    "papers": ("subgroups",),
    "teaching": ("descent",),
}


def migrate(content: bytes, version: int) -> bytes:
    """Return the content of a file of an older format as the current format would have it."""
    file = msgspec.json.decode(content)
    try:
        for step in (_migrate_format_1, _migrate_format_2, _migrate_format_3)[version - 1 :]:
            step(file)
    except (KeyError, TypeError, AttributeError, ValueError, IndexError) as error:
        raise msgspec.ValidationError(f"there is a fault in its content ({error})") from error
    return msgspec.json.encode(file)


def _migrate_format_1(file: Content) -> None:
    """Format 1 had one family, and kept neither the kind of its weights nor its clusters' column.

    Sampling weights always gave robust errors there, so the kind of errors stands in for the kind
    of weights. The column of clusters gets a placeholder, as a saved model needs to know only that
    it had clusters. Its other missing fields have defaults that mean what format 1 meant.
    """
    equation, errors = file["equation"], file["results"]["errors"]
    weights, root = equation["outcome"].pop("weights", None), equation.setdefault("root", None)
    equation["sampling"] = {
        "sampling_weights" if errors == "robust" else "frequency_weights": weights,
        "trials": equation["outcome"].get("trials"),
        "cluster": "its clusters" if errors == "clustered" else None,
    }
    equation["family_name"] = choose_unordered(len(equation["coefficients"]) + 1).name
    equation["extras"], equation["extras_root"] = [], root and [[] for _ in root]


def _migrate_format_2(file: Content) -> None:
    """Format 2 had one name for the response and the likelihood, and kept thresholds and standard
    deviations alike as `extras`."""
    equation = file["equation"]
    family, extras = equation.pop("family_name"), equation.pop("extras")
    equation["response_name"] = "binomial" if family in ("conditional", "mixed") else family
    equation["thresholds"], equation["sds"] = ([], extras) if family == "mixed" else (extras, [])
    equation["ancillary_root"] = equation.pop("extras_root")
    if intercepts := equation.pop("intercepts", None):
        _recover_grouping(equation, intercepts)
    _recover_fields(file["results"])


def _recover_grouping(equation: dict[str, Any], intercepts: dict[str, Any]) -> None:
    """Format 2 had one random intercept at most."""
    columns, width = equation["sampling"]["group"], len(equation["coefficients"][0])
    equation["sampling"]["random_terms"] = [[columns]]
    grouping = {name: [[value] for value in intercepts[name]] for name in ("estimate", "se")}
    grouping |= {"columns": columns, "effects": [INTERCEPT], "ids": intercepts["ids"]}
    equation["groupings"] = [grouping | {"loadings": [[1] + [0] * (width - 1)], "units": [[[1]]]}]


def _recover_fields(results: dict[str, Any]) -> None:
    """Format 2 had only labels for what a contrast changes and for what a test is of, and
    one number of degrees of freedom."""
    for name in ("odds_ratios", "contrasts", "crude"):
        for row in results.get(name) or ():
            if len(values := row["compared"].split(" vs ")) == 2:
                row["change"] = {"values": values}
            elif row["compared"].startswith("per "):
                row["change"] = {"unit": float(row["compared"].removeprefix("per "))}
            else:
                row["change"] = {"doubling": row["compared"] == "doubled"}
    df = results.get("df")
    for table in filter(None, [results["coefficients"], results.get("thresholds")]):
        table["df"] = [[df] * len(row) for row in table["estimate"]]
    for name in ("odds_ratios", "contrasts", "crude", "effects", "risks"):
        for row in results.get(name) or ():
            for figure in filter(None, [row, row.get("difference"), row.get("log_ratio")]):
                figure["df"] = df
    for name in ("tests", "term_tests", "goodness_of_fit", "proportional_odds"):
        for test in results.get(name) or ():
            test["is_f"] = test["test"].endswith(" F")
    for test in results.get("term_tests") or ():
        if test["term"].startswith("nonlinear("):
            test["line"] = test["term"].removeprefix("nonlinear(").removesuffix(")")
        else:
            test["crossed"] = test["term"].split(":")


def _migrate_format_3(file: Content) -> None:
    """Format 3 had every field of the results side by side, whichever feature it was of."""
    equation, results = file["equation"], file["results"]

    def take(names: tuple[str, ...]) -> Content:
        fields = {name: results.pop(name, None) for name in names}
        return {name: value for name, value in fields.items() if value is not None}

    parts = {part: take(names) for part, names in _PARTS.items()}
    records = {feature: take(names) for feature, names in _RECORDS.items()}
    used = {feature for feature, record in records.items() if any(record.values())}
    if _is_scorecard(equation):
        used.add("scorecards")
    features = {feature: record for feature, record in records.items() if feature in used}
    if equation["sampling"].get("matched"):
        features["matched"] = {}
    if "imputation" in features:
        parts["uncertainty"]["imputations"] = features["imputation"]["imputation"]["count"]
    results |= parts | {"features": features, "messages": results.pop("notes")}


def _is_scorecard(equation: Content) -> bool:
    """Return whether an equation has learned bands, or a scale for its points."""
    factors = (factor for term in equation["design"]["terms"] for factor in term)
    has_scale = any(value is not None for value in equation.get("scale", {}).values())
    return has_scale or any(factor.get("learned") for factor in factors)
