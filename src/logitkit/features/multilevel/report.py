"""The sections on a mixed model's groups."""

from collections.abc import Callable

from logitkit.document import Grid, Section
from logitkit.features.multilevel.components import Random
from logitkit.formatting import (
    format_estimate,
    format_interval,
    format_odds_ratio,
    format_p_clause,
)
from logitkit.model.estimates import Test


def _make_row(
    name: str,
    value: float | None,
    limits: tuple[float | None, ...] = (),
    form: Callable[[float], str] = format_estimate,
) -> list[str]:
    estimate, *ends = ("" if each is None else form(each) for each in (value, *limits))
    return [name, estimate, format_interval(*ends) if ends and all(ends) else ""]


def list_measures(random: Random) -> list[list[str]]:
    """For each measure of variation: its name, its estimate and its interval."""
    sd, ci, rows = random.sd, random.ci, []
    if sd or not random.slopes or ci[0] is not None:
        rows.append(_make_row("Standard deviation of the intercepts", sd, ci))
    for name, slope in random.slopes.items():
        rows.append(_make_row(f"Standard deviation of the slopes of {name}", slope.sd, slope.ci))
    for pair, value in random.correlations.items():
        if value is not None:
            limits = random.correlation_ci.get(pair, ())
            rows.append(_make_row(f"Correlation of {pair}", value, limits, "{:.2f}".format))
    if random.groups:
        rows.append(_make_row("Share of the latent variance", random.icc, (), "{:.3f}".format))
    else:
        rows.append(
            _make_row("Intraclass correlation", sd, ci, lambda s: f"{Random.icc_of(s):.3f}")
        )
    if not random.slopes:
        rows.append(_make_row("Median odds ratio", sd, ci, _format_median_ratio))
    return rows


def _format_median_ratio(sd: float) -> str:
    return format_odds_ratio(Random.median_log_ratio_of(sd))


def _describe_test(against: str, test: Test) -> str:
    if test.p is None or test.statistic is None:
        return "This fit has no test of the variance."
    df = f" on {test.df} df" * (test.df > 1)
    return (
        f"Against {against}: {'F' if test.is_f else 'chi-squared'} "
        f"{format_estimate(test.statistic)}{df}, {format_p_clause(test.p)} ({test.test})."
    )


def describe_tests(name: str, random: Random) -> list[str]:
    """Return the test of each random term, and what any estimate on the boundary means."""
    without = f"the model without {name}'s effects" if random.groups else "the ordinary model"
    if not random.icc:
        return [
            "The groups differ no more than chance would make them, so the variance is 0 and the "
            f"estimates are those of {without}."
        ]
    tests = [(without, random.test)]
    tests += [(f"one slope of {test.term} for all", test) for test in random.slope_tests]
    said = list(dict.fromkeys(_describe_test(*each) for each in tests if each[1].statistic != 0))
    said += [
        f"The slope of {term} varies no more than chance would make it, so the model without that "
        "random slope is the same."
        for term, slope in random.slopes.items()
        if not slope.sd
    ]
    if not random.sd and random.ci[0] is not None:
        said.append("The intercepts do not vary, so the model without them is the same.")
    return said + [
        f"The correlation of {pair} is {value:+.0f}: each group's second effect is a fixed "
        "multiple of its first, so a model with one effect for the two is the same."
        for pair, value in random.correlations.items()
        if value is not None and abs(value) == 1
    ]


def _advise_on_boundary(random: Random) -> list[str]:
    if not any(value is not None and abs(value) == 1 for value in random.correlations.values()):
        return []
    return ["The fit is valid. For a simpler one, write || in place of |, or leave out the slope."]


def describe_variation(name: str, random: Random, interval: str) -> Section:
    """Return the summary's section on one grouping. `interval` is the heading of its limits."""
    grid = Grid(["Measure", "Estimate", interval], list_measures(random)).without_blanks()
    return Section(
        f"Variation between the groups of {name}",
        [grid, *describe_tests(name, random), *_advise_on_boundary(random)],
    )
