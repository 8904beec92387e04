"""The function that users call for a scan."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

from logitkit import files
from logitkit.errors import InputError
from logitkit.features import catalogue
from logitkit.features.scan.options import Scanning
from logitkit.features.scan.scanning import build_table, scan_columns
from logitkit.options import PARTS, Reading
from logitkit.options.arguments import Column, DataArguments, DesignArguments
from logitkit.options.outputs import Pictures
from logitkit.options.parts import LikelihoodOptions
from logitkit.options.signatures import take_arguments
from logitkit.options.values import select_options
from logitkit.output.report import findings
from logitkit.output.report.tables import Table, format_csv


@dataclass(frozen=True)
class _ScanArguments(Scanning, Reading, LikelihoodOptions, DesignArguments, DataArguments):
    """The signature that `scan` shows to users."""

    _: KW_ONLY
    each: Any = None
    ci: str | None = None


@take_arguments(_ScanArguments)
def scan(data: Any, formula: str | None = None, *, y: Column = None, **options: Any) -> Table:
    """Add each of many columns to the model in turn. Return a table with a row for each:
    its `estimate`, `se`, `p`, Benjamini and Hochberg's `q`, `rows`, `method` and `outcome`.

    `each` is a pattern such as "snp*", a list of names or patterns, or a matrix with a row for each
    of the data's. By default it is every column that has no other role.
    """
    scanning = Scanning.of(select_options(options, Scanning))
    inputs = files.identify_inputs(data)
    request = catalogue.make_request(data, formula, y, select_options(options, *PARTS))
    if not (formula and request.target and request.spec.has_errors):
        raise InputError("A scan's formula needs an outcome and no bins(), as in 'y ~ age + sex'.")
    pictures = Pictures(plots=scanning.plots, plot_format=scanning.plot_format)
    catalogue.check_destinations([scanning.out], pictures, inputs)
    if scanning.out is not None and not str(scanning.out).lower().endswith(".csv"):
        raise InputError(f"A scan's table is written as .csv, not as {scanning.out}.")
    procedure = catalogue.make_procedure(request.spec)
    rows, equation = scan_columns(request, procedure, scanning.each)
    table = build_table(rows, findings.name_outcome(equation, {}, in_full=True))
    if scanning.out is not None:
        files.write(scanning.out, format_csv(table), inputs)
    if scanning.plots is not None:
        suffix = scanning.plot_format or "png"
        catalogue.build_gallery().save(table, ["volcano"], scanning.plots, suffix, inputs)
    return Table(table)
