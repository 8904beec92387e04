"""Self-contained HTML pages, and the fragments that notebooks show."""

import base64
import hashlib
import io
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

from logitkit.document import Grid, Section, make_printable
from logitkit.errors import InputError
from logitkit.model.analysis import Analysis, Evaluated
from logitkit.model.equation import Equation
from logitkit.model.results import Results
from logitkit.output.report import evaluation, findings, methods, summary

if TYPE_CHECKING:
    from logitkit.output.plots.gallery import Gallery


class Page(str):
    """The text of an HTML page, which a notebook shows in a frame of this `height`."""

    height = 600

    def __repr__(self) -> str:
        return f"<an HTML page of {len(self):,} characters: write it to a file, and open that>"

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(repr(self))

    def _repr_html_(self) -> str:
        look = f"width:100%;height:{self.height}px;border:0"
        attributes = f'sandbox="allow-scripts" title="logitkit" style="{look}"'
        # In a div, or IPython would take it for a link to another site.
        return f'<div><iframe {attributes} srcdoc="{escape(self)}"></iframe></div>'


class _Picture(NamedTuple):
    caption: str
    png: str
    is_wide: bool


@cache
def _make_environment() -> Any:
    import jinja2

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("logitkit.output.report"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.tests["grid"] = lambda item: isinstance(item, Grid)
    environment.filters["printable"] = make_printable
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    return environment


def _render(template: str, height: int = 600, **content: Any) -> Page:
    """Return a page, whose policy lets only its own scripts run and lets it fetch nothing."""
    environment = _make_environment()

    def read(name: str) -> str:
        return str(environment.loader.get_source(environment, name)[0])

    needs = {"player.js": "players", "calculator.js": "calculator", "printing.js": "folded"}
    scripts = [read(name) for name, part in needs.items() if content.get(part)]
    hashes = [base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts]
    allowed = " ".join(f"'sha256-{each}'" for each in hashes) or "'none'"
    assets = {"scripts": scripts, "allowed": allowed, "stylesheet": read("page.css")}
    page = Page(environment.get_template(template).render(**content, **assets))
    page.height = height
    return page


def render_fragment(sections: Iterable[Section]) -> str:
    return str(_make_environment().get_template("fragment.html").render(sections=sections))


def render_calculator(equation: Equation, results: Results) -> Page:
    """Return the calculator alone, with what its user should know of the model."""
    from logitkit.output.export.calculator import describe_calculator

    urgent, first = summary.write_opening(equation, results)
    about = [findings.describe_method(results), f"It was fitted to {results.rows.used:,} rows."]
    calculator = describe_calculator(equation, results)
    return _render(
        "calculator_page.html",
        360 + max(70 * len(calculator["inputs"]), 200 + 30 * len(calculator["terms"])),
        title=first.title,
        urgent=urgent,
        about=about,
        calculator=calculator,
        target=results.labels.get(name := equation.outcome.target.name, name),
    )


def render_players(players: list[Any]) -> Page:
    """Return a page of just these animations."""
    return _render("players_page.html", 570 * len(players), title="logitkit", players=players)


def render_page(subject: Analysis | Evaluated, gallery: "Gallery", players: list[Any]) -> str:
    """Return the report. It opens with what matters most, and folds the rest away."""
    from logitkit.output.plots.gallery import choose_leading, choose_plots

    pictures = {}
    for plot, figure in gallery.draw_each(subject, choose_plots(subject)):
        name = plot.name
        if name != "odds" and figure.get_figwidth() <= 8:  # so that its words are read at any width
            figure.set_size_inches(*0.8 * figure.get_size_inches())
        figure.savefig(png := io.BytesIO(), format="png", dpi=160)
        encoded = base64.b64encode(png.getvalue()).decode()
        pictures[name] = _Picture(plot.caption, encoded, figure.get_figwidth() > 8)
    if isinstance(subject, Evaluated):
        urgent, first, main, *rest = (
            *evaluation.describe_evaluation(subject.equation, subject.results),
            None,
        )
        content: dict[str, Any] = {
            "title": first.title,
            "urgent": urgent,
            "opening": [Section("", first.items)],
            "main": main,
        }
        content["folded"] = [section for section in rest if section]
    else:
        content = _describe_fit(subject) | {"players": players}
    # A player takes the place of the pictures that it sets in motion.
    moving = any(player.is_leading for player in players)
    leading = [] if moving else choose_leading(pictures)
    return _render(
        "report.html",
        leading=[pictures[name] for name in leading],
        more=[picture for name, picture in pictures.items() if name not in leading],
        **content,
    )


def _describe_fit(fit: Analysis) -> dict[str, Any]:
    from logitkit.output.export.calculator import describe_calculator
    from logitkit.output.report.readings import interpret, list_key_figures

    equation, results, calculator = fit.equation, fit.results, None
    urgent, first = summary.write_opening(equation, results)
    said = [*interpret(fit), *findings.describe_quality(equation, results)]
    main, *rest = (
        section for section in summary.write_body(equation, results, True) if section.items
    )
    paragraph = Section("Methods", [methods.write_paragraph(equation, results)])
    with suppress(InputError):  # for matched sets, or a model that is too wide to set by hand
        calculator = describe_calculator(equation, results)
    return {
        "title": first.title,
        "urgent": urgent,
        "figures": list_key_figures(equation, results),
        "opening": [Section("Findings", [*said])],
        "calculator": calculator,
        "target": results.labels.get(name := equation.outcome.target.name, name),
        "main": main,
        "fitted": Section("What was fitted", first.items),
        "has_notes": bool(findings.list_notes(equation, results) or results.rows.dropped),
        "folded": [*rest, paragraph],
    }
