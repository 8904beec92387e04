"""Each function takes a fit or a model and, if you like, axes; it returns the axes."""

from logitkit.features.scan.plots import volcano
from logitkit.features.scorecards.plots import bands, scores
from logitkit.features.teaching.cost_surface import cost_surface
from logitkit.output.plots.curves import curve
from logitkit.output.plots.estimates import intercepts, path
from logitkit.output.plots.forest import odds, subgroups
from logitkit.output.plots.learning import cost, degree
from logitkit.output.plots.quality import calibration, decision, roc, stability
from logitkit.output.plots.space import boundary, data, effects

__all__ = [
    "bands",
    "boundary",
    "calibration",
    "cost",
    "cost_surface",
    "curve",
    "data",
    "decision",
    "degree",
    "effects",
    "intercepts",
    "odds",
    "path",
    "roc",
    "scores",
    "stability",
    "subgroups",
    "volcano",
]
