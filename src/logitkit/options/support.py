"""What goes with which family. The refusals, and the table in the docs, both come from here."""

from collections.abc import Mapping

from logitkit.errors import InputError

FAMILIES = (
    "binomial",
    "multinomial",
    "ordinal",
    "conditional",
    "mixed",
    "ordinal mixed",
    "partial ordinal",
)
_OF_ROWS = FAMILIES[:3]
_INDEPENDENT = (*_OF_ROWS, "partial ordinal")


def name_family(response: str, likelihood: str | None) -> str:
    """Return the name of a response under a likelihood, which is None for independent rows."""
    if likelihood is None:
        return response
    return likelihood if response == "binomial" else f"{response} {likelihood}"


def _exclude(*lacking: str) -> tuple[str, ...]:
    return tuple(family for family in FAMILIES if set(family.split()).isdisjoint(lacking))


# For each feature, the families that have it and the way out for the others.
SUPPORT: dict[str, tuple[tuple[str, ...], str]] = {
    "frequency weights, offsets, --robust and --cluster": (FAMILIES, ""),
    "--ci profile, --tests, --contrast, --crude, --cv and --bootstrap": (FAMILIES, ""),
    "--firth": (_exclude("partial"), "Leave out nominal()."),
    "--subgroups": (
        _exclude("multinomial", "partial"),
        "It needs one odds ratio for each subgroup: write the interaction in the formula.",
    ),
    "streaming and Dask": (FAMILIES, ""),
    "--ordinal": (
        ("ordinal", "ordinal mixed", "partial ordinal"),
        "For ordered classes in groups, give --cluster in their place.",
    ),
    "a survey's weights or strata": (
        _INDEPENDENT,
        "Fit the ordinary model, with the groups as --cluster.",
    ),
    "--correlation": (
        ("binomial",),
        "It is for two classes and no grouping: --cluster alone serves.",
    ),
    "--penalty or --degree auto": (_OF_ROWS, "For finite, shrunken estimates, give --firth."),
    "--trials": (
        _exclude("multinomial", "ordinal"),
        "Give a row for each class, with --frequency-weights.",
    ),
    "--positive": (
        _exclude("ordinal"),
        "To turn the odds round, reverse the classes with --levels.",
    ),
    "--reference for the target": (_exclude("ordinal"), "Give the classes' order with --levels."),
    "--no-intercept or - 1": (
        _exclude("ordinal", "conditional"),
        "Its thresholds or its sets take the intercept's place.",
    ),
    "--solver gd": (FAMILIES[:2], "Leave it out: the default solver finds the same optimum."),
    "--sign": (
        _exclude("multinomial", "partial"),
        "Each class has its own estimate: name one with --positive.",
    ),
    "--missing multiple": (_OF_ROWS, "Imputations that ignored the groups would be wrong."),
    "bins()": (
        ("binomial",),
        "It is for ordinary models of two classes. Give the edges with cut().",
    ),
    "--event-rate": (
        ("binomial",),
        "Where rows are independent, weight them with --sampling-weights.",
    ),
    "--effects or --risks": (
        _exclude("conditional"),
        "Matched sets say nothing of absolute risks.",
    ),
    "--diagnostics": (_OF_ROWS, "They are of independent rows: run them without the groups."),
    "--interval": (_INDEPENDENT, "Its probabilities depend on the group, too."),
    "--explain": (_OF_ROWS, "Its probabilities depend on the group or the cut, too."),
    "--adverse": (("binomial", "ordinal"), "Its reasons are for the likeliest class already."),
    "a scorecard": (("binomial",), "Points are of one event's odds: name it with --positive."),
    "SQL or ONNX": (_INDEPENDENT, "Score rows with predict, or fit without the groups."),
    "a calculator": (_exclude("conditional"), "Matched sets say nothing of absolute risks."),
    "--threshold or costs": (("binomial", "mixed"), "The most probable class is predicted."),
}


def supports(family: str, feature: str) -> bool:
    """Return whether a family has a feature. Advice names no other."""
    return family in SUPPORT[feature][0]


def require(family: str, asked: Mapping[str, object]) -> None:
    """Refuse the first feature that is asked for, and that the family lacks."""
    family = family if family in FAMILIES else family.split()[-1]  # which lacks that response
    for feature, wanted in asked.items():
        families, way_out = SUPPORT[feature]
        if wanted and family not in families:
            if "partial" in family and "ordinal" in families:
                way_out = "Leave out nominal()."
            raise InputError(f"The {family} model does not take {feature}. {way_out}")
