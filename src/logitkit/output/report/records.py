"""Results for programs: as strict JSON values, and as tables."""

from typing import Any

import msgspec
import numpy as np

from logitkit.features.papers.odds_table import record_odds
from logitkit.features.papers.subgroup_table import flatten_subgroup
from logitkit.features.scorecards.report import record_bins, record_selection
from logitkit.model.equation import Equation
from logitkit.model.performance import Performance
from logitkit.model.results import Coefficients, Figure, Results, Subgroup, Test, keep_finite
from logitkit.output.report import findings


def convert_to_json(value: Any) -> Any:
    """Dicts, lists and numbers, where one that does not exist is None."""
    return msgspec.json.decode(msgspec.json.encode(value))


_KEYS = {
    "effects": ("term", "estimate", "se", "p", "ci", "df"),
    "risks": ("term", "estimate", "se", "ci", "df"),
    "contrasts": (
        "term",
        "variable",
        "compared",
        "at",
        "estimate",
        "se",
        "p",
        "ci",
        "interval",
        "df",
    ),
    "tests": ("term", "df", "statistic", "p", "test", "denominator_df"),
}
_KINDS = {"effects": "effects", "risks": "risks"}
_KINDS |= dict.fromkeys(("contrasts", "crude", "odds_ratios"), "contrasts")
_KINDS |= dict.fromkeys(("tests", "term_tests", "goodness_of_fit", "proportional_odds"), "tests")


def _record(row: Figure | Test, keys: tuple[str, ...]) -> dict[str, Any]:
    """Return these of a row's fields, and any class or comparison with a first level."""
    record: dict[str, Any] = convert_to_json({key: getattr(row, key) for key in keys})
    if isinstance(row, Figure):
        for name, figure in (("difference", row.difference), ("log_ratio", row.log_ratio)):
            record |= {name: _record(figure, _KEYS["effects"][1:])} if figure else {}
        record |= {} if row.of_class is None else {"class": row.of_class}
    return record


def _record_subgroup(row: Subgroup) -> dict[str, Any]:
    """Return a row like a coefficient's, with the arms and any risks."""
    keys = ("term", "estimate", "se", "p", "ci", "interval", "df", "compared")
    record = _record(row.odds, keys) | {"variable": row.variable, "level": row.level}
    record |= {"treatment": row.odds.variable, "interaction_p": row.interaction.p}
    return (
        record | {"arms": convert_to_json(row.arms)} | (_record(row.risk, ()) if row.risk else {})
    )


def _drop_class(rows: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
    return rows and [
        {k: v for k, v in row.items() if k != "class" or v is not None} for row in rows
    ]


def record_coefficients(equation: Equation, table: Coefficients) -> list[dict[str, Any]]:
    """Return a record for each estimate. One that the cuts share has one, with no `cut`."""
    records, by_cut = [], equation.nominal_terms
    arrays = [table.estimate, table.se, table.p, table.low, table.high, table.profiled, table.df]
    for c, figures in enumerate(np.stack(arrays, axis=-1).tolist()):
        of_class: dict[str, str | None] = (
            {"class": equation.classes[c + 1]} if equation.by_class else {}
        )
        for term, row in zip(table.terms, figures, strict=True):
            if by_cut:
                of_class = {
                    "cut": "|".join(equation.classes[c : c + 2]) if term in by_cut else None
                }
                if c and term not in by_cut:
                    continue
            estimate, se, p, low, high, profiled, df = map(keep_finite, row)
            ci = None if low is None and high is None else [low, high]
            kind = ci and ("profile" if profiled else "wald")
            records.append(
                {
                    "term": term,
                    **of_class,
                    "estimate": estimate,
                    "se": se,
                    "p": p,
                    "ci": ci,
                    "interval": kind,
                    "df": df,
                }
            )
    return records


def record_intercepts(equation: Equation) -> list[dict[str, Any]] | None:
    """Return a row for each random effect of each group."""
    return [
        {"group": name, "estimate": estimate, "se": se, "grouping": grouping.name, "term": term}
        for grouping in equation.groupings
        for k, term in enumerate(grouping.effects)
        for name, estimate, se in zip(
            grouping.ids, grouping.estimate[:, k].tolist(), grouping.se[:, k].tolist(), strict=True
        )
    ] or None


def record_fit(equation: Equation, results: Results) -> dict[str, Any]:
    record = convert_to_json(
        msgspec.structs.asdict(results) | {"coefficients": None, "thresholds": None}
    )
    del record["counts"], record["people"], record["score_shares"], record["variable_shares"]
    del record["rows"]["checksum"], record["term_inflation"]
    if record["separation"]:
        record["separation"]["infinite"] = _drop_class(record["separation"]["infinite"])
    return {
        "target": equation.outcome.target.name,
        "family": equation.family_name,
        "classes": list(equation.classes),
        "positive": equation.classes[1] if equation.binary else None,
        **record,
        "coefficients": record_coefficients(equation, results.coefficients),
        "thresholds": results.thresholds and record_coefficients(equation, results.thresholds),
        **{
            name: [_record(row, _KEYS[kind]) for row in getattr(results, name)]
            for name, kind in _KINDS.items()
            if getattr(results, name)
        },
        "notes": findings.list_warnings(equation, results) + findings.list_notes(equation, results),
        "bins": record_bins(equation, results) or (results.selection and []),
        "subgroups": results.subgroups and list(map(_record_subgroup, results.subgroups)),
        "selection": record_selection(equation, results),
        "intercepts": record_intercepts(equation),
    }


def build_tables(equation: Equation, results: Results) -> dict[str, Any]:
    record = record_fit(equation, results)
    as_they_are = (
        "coefficients",
        "thresholds",
        "effects",
        "intercepts",
        "bins",
        "selection",
        "cutoffs",
    )
    tests = ("proportional_odds", "tests", "term_tests", "goodness_of_fit")
    named = {name: record[name] for name in (*as_they_are, *tests)}
    named["contrasts"] = [
        {k: v for k, v in row.items() if k != "at"} for row in record["contrasts"] or ()
    ]
    named["risks"] = list(map(_flatten_risk, record["risks"] or ()))
    named["subgroups"] = list(map(flatten_subgroup, results.subgroups or ()))
    named["odds_ratios"] = record_odds(equation, results)
    named |= {
        name: (record["diagnostics"] or {}).get(name) for name in ("inflation", "influential")
    }
    named |= {name: (record["penalty"] or {}).get(name) for name in ("strengths", "degrees")}
    judged = {
        "training": record["metrics"],
        "held out": record["cv"],
        "corrected": record["bootstrap"],
    }
    named["metrics"] = [
        {
            "rows": rows,
            **{
                name: figures.get(name)
                for name in record["metrics"] or figures
                if name != "confusion"
            },
        }
        for rows, figures in judged.items()
        if figures
    ]
    return {name: build_arrow_table(records) for name, records in named.items() if records}


def _flatten_risk(row: dict[str, Any]) -> dict[str, Any]:
    for name in ("difference", "log_ratio"):
        figure = row.pop(name, {})
        row |= {
            name: figure.get("estimate"),
            f"{name}_se": figure.get("se"),
            f"{name}_ci": figure.get("ci"),
        }
    return row


def build_arrow_table(records: list[dict[str, Any]]) -> Any:
    """Return the records as a table, in which an interval becomes two columns."""
    import pyarrow as pa

    columns = {}
    for name in dict.fromkeys(name for record in records for name in record):
        values = [record.get(name) for record in records]
        if name == "ci" or name.endswith("_ci"):
            for side, end in enumerate(("low", "high")):
                columns[f"{name}_{end}"] = pa.array([v and v[side] for v in values], "float64")
        else:
            columns[name] = pa.array(values, "float64" if all(v is None for v in values) else None)
    return pa.table(columns)


def record_evaluation(performance: Performance) -> dict[str, Any]:
    """Return what `evaluate --json` prints."""
    record = convert_to_json(performance)
    rows = {"read": record.pop("read"), "used": record.pop("used")}
    ranking = {name: record.pop(name) for name in ("ks", "gini")}
    development_ks = record.pop("development_ks")
    for segment in record["by"] or ():
        drift, metrics = segment.pop("stability"), segment.pop("metrics") or {"auc": None}
        segment |= metrics | {"gini": _compute_gini(metrics), "psi": drift and drift["psi"]}
    if record["metrics"] is None:
        kept = ("stability", "cutoffs", "by", "notes")
        return {"rows": rows} | {name: record[name] for name in kept}
    if development := record["development"]:
        development |= {"gini": _compute_gini(development), "ks": development_ks}
    groups = [
        dict(zip(("rows", "probability", "observed"), group, strict=True))
        for group in record["calibration"]
    ]
    return {"rows": rows, **record, "metrics": record["metrics"] | ranking, "calibration": groups}


def _compute_gini(metrics: dict[str, Any]) -> float | None:
    return None if metrics["auc"] is None else 2 * metrics["auc"] - 1
