"""What goes with which family. The refusals, and the table in the docs, both come from here."""

from collections.abc import Mapping

from logitkit.errors import InputError

FAMILIES = ("binomial", "multinomial", "ordinal")
_UNORDERED = ("binomial", "multinomial")

# For each feature, the families that have it and the way out for the others.
SUPPORT: dict[str, tuple[tuple[str, ...], str]] = {
    "weights, offsets, clusters and survey strata": (FAMILIES, ""),
    "--firth, --penalty, --degree, --ci profile, --tests, --effects and --cv": (FAMILIES, ""),
    "streaming and Dask": (FAMILIES, ""),
    "--interval, --explain, SQL and ONNX": (FAMILIES, ""),
    "--trials": (("binomial",), "Give a row for each class, with --frequency-weights."),
    "--positive": (_UNORDERED, "To turn the odds round, reverse the classes with --levels."),
    "--reference for the target": (_UNORDERED, "Give the classes' order with --levels."),
    "--no-intercept or - 1": (_UNORDERED, "The thresholds take the intercept's place."),
    "--solver gd": (_UNORDERED, "Leave it out: the default solver finds the same optimum."),
    "--threshold or costs": (
        ("binomial",),
        "With more than two classes, the likeliest is predicted.",
    ),
}


def require(family: str, asked: Mapping[str, object]) -> None:
    """Refuse the first feature that is asked for, and that the family lacks."""
    for feature, wanted in asked.items():
        families, way_out = SUPPORT[feature]
        if wanted and family not in families:
            raise InputError(f"The {family} model does not take {feature}. {way_out}")
