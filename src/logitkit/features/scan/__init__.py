"""One fit for each of many columns, with shared covariates. Start reading at `api.py`."""

from typing import TYPE_CHECKING, Any

from logitkit.features.base import Feature
from logitkit.features.scan.options import OF_EACH_FIT, Scanning
from logitkit.options.commands import Command, Printed

if TYPE_CHECKING:
    from logitkit.output.plots.plot import Plot


def _run_scan(**settings: Any) -> Printed:
    from logitkit.document import format_text
    from logitkit.features.scan.api import scan
    from logitkit.features.scan.report import describe_scan

    section = describe_scan(scan(**settings), is_saved=settings["out"] is not None)
    return format_text([section]).rstrip(), []


class ScanFeature(Feature):
    public_names = ("scan",)
    commands = (
        Command(
            name="scan",
            about="fit one model for each of many columns",
            positionals="DATA FORMULA",
            options=[*Scanning.options(), *OF_EACH_FIT],
            has_json=False,
            run=_run_scan,
        ),
    )

    def load_plots(self) -> "list[Plot]":
        from logitkit.features.scan.plots import PLOTS

        return PLOTS


FEATURE = ScanFeature()
