"""The command line's grammar. Each option's flag comes from its one definition."""

import argparse
from collections.abc import Sequence
from dataclasses import Field
from functools import partial
from typing import Any

import logitkit
from logitkit.features import FEATURES, FIT_OPTIONS
from logitkit.messages import format_flag
from logitkit.options import PARTS, Evaluating, Explaining, Reading, Scoring, Wording
from logitkit.options.outputs import TABLE, Outputs, Pictures
from logitkit.options.values import SWITCH, Settings, Value

FEATURE_COMMANDS = {command.name: command for feature in FEATURES for command in feature.commands}
_EXAMPLES = """examples:
  logitkit fit data.csv                       the last column on all the others
  logitkit fit data.csv 'admit ~ gre + C(rank)' --out model.json --report r.html
  logitkit predict model.json new.csv --out scored.csv"""
_FIT = """usage: logitkit fit DATA [FORMULA] [options]

Fit a model and print its summary.

examples:
  logitkit fit data.csv                            the last column on the others
  logitkit fit data.csv 'y ~ age*sex + C(site)'    a formula, in quotes
  logitkit fit data.csv --report report.html       pictures and a calculator
  logitkit fit data.csv --cv 5 --out model.json    judge it fairly, and save it
  logitkit fit data.csv --crude --table t.docx     odds ratios for a paper

what most people need:
  --target COL           the outcome, if it is not the last column
  --positive LABEL       which class is the event
  --reference COL=LEVEL  the level to compare with
  --missing multiple     keep the rows that have missing values
  --cluster COL          the rows that are not independent
  --penalty l1|l2        for many columns
  --solver gd            watch gradient descent, with --report

--help-all lists every option, by topic."""
_GROUPS = [
    "Reading",
    "Roles",
    "Features",
    "Method",
    "Inference",
    "Scoring",
    "Scorecard",
    "Evaluating",
    "Output",
    "Scale",
]
_JSON = {"action": "store_true", "help": "print JSON in place of the summary"}


class _Once(argparse.Action):
    """A second value would silently take the first one's place."""

    def __call__(self, parser: Any, namespace: Any, value: Any, name: str | None = None) -> None:
        if name and getattr(namespace, self.dest) not in (None, value):
            parser.error(f"{name} is given twice, and takes one value")
        setattr(namespace, self.dest, value)


class _ShortHelp(argparse.Action):
    def __call__(self, parser: Any, namespace: Any, value: Any, name: str | None = None) -> None:
        print(_FIT)
        parser.exit()


class _EitherWay(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: Any, value: Any, name: str | None = None) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"give one of {' and '.join(self.option_strings)}, once")
        super().__call__(parser, namespace, value, name)


def parse(arguments: Sequence[str] | None) -> tuple[str, dict[str, Any]]:
    """The command's name, and its settings by their Python names."""
    look: dict[str, Any] = {
        "formatter_class": argparse.RawDescriptionHelpFormatter,
        "allow_abbrev": False,
    }
    parser = argparse.ArgumentParser(
        "logitkit", description=logitkit.__doc__, epilog=_EXAMPLES, **look
    )
    parser.add_argument("--version", action="version", version=f"logitkit {logitkit.__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(
        name: str,
        about: str,
        positionals: str,
        *kinds: type[Settings],
        more: Sequence[Field[Any]] = (),
    ) -> Any:
        usage = f"logitkit {name} {positionals} [options]"
        subparser = commands.add_parser(
            name, help=about, description=about, usage=usage, add_help=name != "fit", **look
        )
        subparser.register("action", None, _Once)
        for word in positionals.split():
            bare = word.strip("[].")
            subparser.add_argument(
                bare.lower(),
                metavar=bare,
                nargs="+" if "." in word else "?" if word != bare else None,
                help=_POSITIONALS[bare],
            )
        entries = [entry for kind in kinds for entry in kind.options()]
        return _add_options(subparser, [*entries, *more])["Output"]

    output = add_command(
        "fit", "fit a model and print its summary", "DATA [FORMULA]", *PARTS, Outputs, *FIT_OPTIONS
    )
    commands.choices["fit"].add_argument(
        "-h",
        "--help",
        action=_ShortHelp,
        nargs=0,
        default=argparse.SUPPRESS,
        help="show the commonest options",
    )
    commands.choices["fit"].add_argument("--help-all", action="help", help="show this list")
    output.add_argument("--json", **_JSON)
    for command in FEATURE_COMMANDS.values():
        output = add_command(command.name, command.about, command.positionals, more=command.options)
        if command.has_json:
            output.add_argument("--json", **_JSON)
    output = add_command(
        "show", "print a saved model's summary, or several side by side", "MODEL...", Wording
    )
    output.add_argument("--json", **_JSON)
    output.add_argument("--table", metavar=TABLE.metavar, help="write odds ratios for a paper")
    output = add_command("predict", "score rows", "MODEL DATA", Scoring)
    output.add_argument("--out", metavar="P.csv|.parquet", help="default: CSV to standard output")
    output = add_command(
        "evaluate", "judge a model on new rows, and find drift", "MODEL DATA", Evaluating, Pictures
    )
    output.add_argument("--json", **_JSON)
    add_command(
        "compare",
        "test a model against a larger one, or two AUCs on rows",
        "MODEL OTHER [DATA]",
        Reading,
    ).add_argument("--json", **_JSON)
    output = add_command(
        "export",
        "write a model as SQL, ONNX, a calculator, a scorecard or bands",
        "MODEL",
        Explaining,
    )
    output.add_argument(
        "--to", choices=["sql", "onnx", "html", "scorecard", "bands"], required=True
    )
    output.add_argument(
        "--dialect", help="sqlite (default), duckdb, postgres, mysql, spark, snowflake or bigquery"
    )
    output.add_argument("--table", help="the table to score (default: data)")
    output.add_argument(
        "--out", metavar="FILE", help="needed for ONNX; the others are printed without it"
    )

    parsed, rest = parser.parse_known_args(arguments)
    for name in ("formula", "columns"):  # after the options, where argparse no longer looks
        if getattr(parsed, name, "") is None and rest and not rest[0].startswith("-"):
            setattr(parsed, name, rest.pop(0))
    if rest:
        hint = "" if rest[0].startswith("-") else ". Put a formula in quotes."
        commands.choices[parsed.command].error(f"unrecognized arguments: {' '.join(rest)}{hint}")
    if getattr(parsed, "to", "") == "onnx" and not parsed.out:
        commands.choices["export"].error("--to onnx needs --out FILE")
    settings = vars(parsed)
    return settings.pop("command"), settings


_POSITIONALS = {
    "DATA": "a table: a file, a folder of parts, or - for standard input",
    "FORMULA": "terms: a, C(a), a:b, a*b, a^2, log(a), spline(a, 4), I(a/b), cut(a, 30, 45), "
    "bins(a), nominal(a), strata(set) and (1 + a | group)",
    "COLUMNS": "such as 'age + sex + cut(bmi, 25, 30)' (default: all)",
    "MODEL": "a file saved by fit --out",
    "OTHER": "without DATA, a model of the same rows with more terms",
}


def _add_options(parser: argparse.ArgumentParser, entries: Sequence[Field[Any]]) -> dict[str, Any]:
    """Add a flag for each option, and return the groups by name."""
    groups = {name: parser.add_argument_group(name) for name in _GROUPS}
    for entry in entries:
        value, name = entry.metadata["value"], entry.name
        how: dict[str, Any] = {"metavar": value.metavar, "type": partial(_parse_value, value)}
        how |= {"action": "append"} if value.repeats else {}
        if value is SWITCH:
            two_way = _EitherWay if entry.default is None else "store_true"
            how = {"action": "store_false" if entry.default else two_way}
            name = f"no_{name}" if entry.default else name
        group = groups[entry.metadata["group"]]
        group.add_argument(
            format_flag(name), dest=entry.name, default=None, help=entry.metadata["about"], **how
        )
    return groups


def _parse_value(value: Value, text: str) -> Any:
    if (setting := value.read(text)) is not None:
        return setting
    raise argparse.ArgumentTypeError(f"must be {value.wanted}, not {text!r}")
