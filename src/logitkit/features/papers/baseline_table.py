"""A paper's first table: the sample, by arm, exposure or outcome."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from logitkit.document import Grid, Section
from logitkit.engine.linalg import Array
from logitkit.features.papers.baseline import Baseline, Described
from logitkit.features.papers.markup import Paper
from logitkit.formatting import format_share, label_level, name_groups
from logitkit.messages import spell
from logitkit.model.record import keep_finite
from logitkit.output.report.methods import describe_exclusions
from logitkit.tables.io.dates import write_date


def tabulate_sample(sample: Baseline) -> Paper:
    """Return the table, with a column for each group and one for all."""
    labels, rows, records = sample.labels, [], []
    for variable in sample.variables:
        name = labels.get(variable.name, variable.name)
        smd = "" if variable.smd is None else f"{variable.smd:z.2f}"
        for k, (level, cells, numbers) in enumerate(_describe_variable(variable)):
            shown = label_level(labels, variable.name, level) if variable.levels else level
            if variable.levels and not k:
                rows.append([f"{name}, n (%)", *[""] * len(cells), smd])
            is_first = not (k or variable.levels)
            rows.append([f"{name}, {shown}" if is_first else f"  {shown}", *cells, smd * is_first])
            records += [
                {
                    "variable": variable.name,
                    "level": level * bool(variable.levels),
                    "statistic": statistic,
                }
                | {
                    f"{sample.by}={g}": keep_finite(v)
                    for g, v in zip(sample.groups, values, strict=False)
                }
                | {"all": keep_finite(values[-1]), "smd": variable.smd}
                for statistic, values in numbers.items()
            ]
    by, groups = (
        labels.get(sample.by or "", sample.by),
        name_groups(labels, sample.by or "", sample.groups),
    )
    heads = [f"{g} (N = {n:,.0f})" for g, n in zip([*groups, "All"], sample.people, strict=True)]
    grid = Grid(["Characteristic", *heads, "SMD"], rows).without_blanks()
    title = "Characteristics of the sample" + f", by {by}" * bool(by)
    return Paper(title, grid, " ".join(_explain(sample)), records)


def describe_sample(sample: Baseline) -> list[Section]:
    """Return the table for a console, which has no room for the column of all the groups."""
    title, grid, footnote, _ = tabulate_sample(sample)
    if count := len(sample.groups):
        head, *rows = ([*row[: count + 1], *row[count + 2 :]] for row in [grid.head, *grid.rows])
        grid = Grid(head, rows)
    return [Section(title, [grid, footnote, *sample.notes])]


def _explain(sample: Baseline) -> Iterator[str]:
    if any(variable.levels for variable in sample.variables):
        yield "Percentages are of the known values."
    if len(sample.groups) == 2:
        first, second = name_groups(sample.labels, sample.by or "", sample.groups)
        yield f"SMD, standardised mean difference ({second} minus {first})."
        if any(len(variable.levels or ()) == 2 for variable in sample.variables):
            yield "For a binary variable it compares the proportions at the second level."
    elif sample.groups:
        yield "SMD, mean absolute standardised difference over the pairs of groups."
    if sample.groups and any(len(variable.levels or ()) > 2 for variable in sample.variables):
        yield "For more than two levels it is the unsigned difference of Yang and Dalton."
    yield describe_exclusions(sample.rows, sample.where, sample.labels)
    if sample.sampling_weights:
        yield f"Counts are not weighted; every other figure is, by {sample.sampling_weights}."


def record_sample(sample: Baseline) -> dict[str, Any]:
    """Return what `describe --json` prints. Each list has a figure for each group, then for all."""

    def record(variable: Described) -> dict[str, Any]:
        own = {"variable": variable.name, "missing": round(variable.gaps[-1]), "smd": variable.smd}
        own["missing_by_group"] = variable.gaps[:-1].round().tolist()
        figures = [list(map(keep_finite, each)) for each in variable.figures.tolist()]
        if variable.levels is None or variable.shares is None:
            return own | dict(zip(("mean", "sd", "q1", "median", "q3"), figures, strict=True))
        shares = [list(map(keep_finite, each)) for each in variable.shares.tolist()]
        rows = zip(variable.levels, figures, shares, strict=True)
        return own | {
            "levels": [dict(zip(("level", "count", "share"), row, strict=True)) for row in rows]
        }

    rows = {name: getattr(sample.rows, name) for name in ("read", "used", "dropped")}
    return {
        "by": sample.by,
        "groups": sample.groups,
        "n": sample.people.tolist(),
        "rows": rows,
        "variables": list(map(record, sample.variables)),
        "notes": list(map(spell, sample.notes)),
    }


def _describe_variable(variable: Described) -> Iterator[tuple[str, list[str], dict[str, Array]]]:
    """For each line: its name, its cells, and the figures in them."""
    if variable.levels is not None and variable.shares is not None:
        for level, counts, shares in zip(
            variable.levels, variable.figures, variable.shares, strict=True
        ):
            cells = [
                f"{n:,.0f}" + f" ({format_share(s)})" * bool(s >= 0)
                for n, s in zip(counts, shares, strict=True)
            ]
            yield level, cells, {"count": counts, "share": shares}
    else:
        mean, sd, lower, median, upper = variable.figures
        decimals = int(np.clip(1 - np.floor(np.log10(sd[-1] if sd[-1] > 0 else 1)), 1, 8)) * (
            not sd[-1] >= 1000
        )
        comma = "," * bool(np.nanmax(np.abs(variable.figures), initial=0) >= 1e4)  # none in years

        def text(value: float) -> str:
            if np.isnan(value):
                return "-"
            return write_date(round(value)) if variable.dated else f"{value:{comma}.{decimals}f}"

        if not variable.dated:
            cells = [
                "-" if np.isnan(m) else f"{text(m)} ({text(s)})"
                for m, s in zip(mean, sd, strict=True)
            ]
            yield "mean (SD)", cells, {"mean": mean, "sd": sd}
        cells = [
            "-" if np.isnan(m) else f"{text(m)} ({text(a)} to {text(b)})"
            for a, m, b in variable.figures[2:].T
        ]
        yield (
            "median (Q1 to Q3)",
            cells,
            {"lower quartile": lower, "median": median, "upper quartile": upper},
        )
    if variable.gaps.any():
        yield "missing", [f"{n:,.0f}" for n in variable.gaps], {"missing": variable.gaps}
