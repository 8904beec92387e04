"""A scan's summary: how many columns stand out, and the first of them."""

from collections import Counter
from typing import Any

from logitkit.document import Grid, Section
from logitkit.errors import format_count, format_list
from logitkit.formatting import format_estimate
from logitkit.messages import option

_SHOWN = 20


def describe_scan(table: Any, is_saved: bool) -> Section:
    """Return the rows with the least p-values, and what became of the rest."""
    rows = table.to_pylist()
    tested = sorted((row for row in rows if row["p"] is not None), key=lambda row: row["p"])
    found = sum(row["q"] < 0.05 for row in tested)
    cells = [
        [
            row["term"] or f"{row['variable']} ({row['df']} df)",
            *(format_estimate(row[name]) for name in ("estimate", "se")),
            *(f"{row[name]:.2g}" for name in ("p", "q")),
            f"{row['rows']:,}",
            "Firth" if row["method"] == "firth" else "",
        ]
        for row in tested[:_SHOWN]
    ]
    items: list[str | Grid] = [
        f"Outcome: {rows[0]['outcome']}.",
        f"Of {len(tested):,} tested, {found:,} {'has' if found == 1 else 'have'} q < 0.05, where q "
        "is the false discovery rate of Benjamini and Hochberg.",
    ]
    items += [Grid(["Term", "Estimate", "Std err", "p", "q", "Rows", ""], cells)] if cells else []
    if len(tested) > _SHOWN:
        more = "" if is_saved else f" {option('out', 'T.csv')} writes them all."
        items.append(f"These are the {_SHOWN} least p-values.{more}")
    for reason, _ in Counter(row["reason"] for row in rows if row["reason"]).most_common(10):
        names = format_list((row["variable"] for row in rows if row["reason"] == reason), 5)
        items.append(f"No p-value for {names}: {reason.rstrip('.')}.")
    return Section(
        f"One logistic regression for each of {format_count(len(rows), 'column')}", items
    )
