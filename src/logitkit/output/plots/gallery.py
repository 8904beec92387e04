"""The plots that suit a model, from the one that matters most."""

import io
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from logitkit import files, plots, progress
from logitkit.errors import InputError, quote, refuse_unknown
from logitkit.features.scorecards.plots import rank_binned
from logitkit.model.analysis import Analysis, Evaluated
from logitkit.output.plots import forest, style
from logitkit.output.plots.curves import list_curved
from logitkit.output.plots.estimates import list_varying_effects
from logitkit.output.plots.slices import Slices

_PANELS = 6
# For a plot of one of several things: its arguments for each, the most to draw, and how many panels
# go across, with their size in inches.
_PANELLED: dict[str, tuple[Callable[[Analysis], list[Any]], int, tuple[int, float, float]]] = {
    "bands": (lambda fit: list(zip(rank_binned(fit))), 45, (3, 4.2, 2.9)),
    "curve": (lambda fit: list(zip(list_curved(fit))), 12, (2, 5.25, 4.2)),
    "intercepts": (
        lambda fit: [(g.name, g.effects[k]) for g, k in list_varying_effects(fit)],
        _PANELS,
        (2, 5.25, 4.2),
    ),
}
CAPTIONS = {
    "data": "The rows, by class.",
    "boundary": "What the model predicts, beside the rows that it was fitted to.",
    "odds": "Right of the dotted line, a term raises the odds; left of it, it lowers them.",
    "subgroups": "Judge a difference between subgroups by its interaction's p-value.",
    "curve": "The odds at each value, over those at the value with the dot.",
    "intercepts": "How far each group lies from the typical one, given the other terms.",
    "cost": "The cost that the fit minimises, at each step.",
    "cost_surface": "In a narrow valley, steps jump from wall to wall and creep along the floor.",
    "degree": "How well each degree predicts rows that it has not seen.",
    "path": "The estimates grow as the penalty weakens, from left to right.",
    "scores": "The less the outcomes overlap, the better a cut-off parts them.",
    "bands": "Each band's event rate, beside the overall one. Special codes are grey.",
    "roc": "The nearer the top left corner, the better events are told from the rest.",
    "calibration": "On the dotted line, the probabilities can be taken at their word.",
    "decision": "The model is worth acting on at the thresholds where its line is the highest.",
    "stability": "How far these rows lie from those that the model was fitted to.",
    "effects": "The probability along each of the strongest variables, the others being typical.",
    "volcano": "The higher a column lies, the stronger the evidence for it.",
}


def choose_plots(subject: Any) -> list[str]:
    """Return the names of the plots that suit a fit, an evaluation or a scan's table, in order of
    importance. Some may yet prove not to apply."""
    if isinstance(subject, Evaluated):
        usual = ["calibration", "roc", "decision", "stability"]
        return list(dict.fromkeys(["scores", "stability"] * bool(subject.points) + usual))
    if not isinstance(subject, Analysis):
        return ["volcano"]
    design, results = subject.equation.design, subject.results
    quality = ["calibration", "roc", *["decision"] * bool(results.cv or results.bootstrap)]
    names = ["odds", "curve", "intercepts", *quality, "effects", "degree", "path"]
    if design.binned:
        names = ["scores", "roc", "bands", *quality, "effects", "odds"]
    elif len(design.variables) <= 2 and not results.groups:
        names = ["data", "boundary", "degree", "cost", *names]
    elif results.penalty:
        names = ["degree", "path", *names]
    steps = ["cost", "cost_surface"] * bool(results.descent)
    first = ["boundary"] * ("boundary" in names and bool(steps))
    return list(dict.fromkeys([*first, *steps, *["subgroups"] * bool(results.subgroups), *names]))


def choose_leading(names: Iterable[str]) -> list[str]:
    """Return the first two of the names; or three, if they have the rows or a card's bands."""
    first = list(islice(names, 3))
    return first if {"data", "bands"}.intersection(first) else first[:2]


def figures(subject: Any, chosen: Sequence[str] = ()) -> Iterator[tuple[str, str, Figure]]:
    """Yield each plot's name, caption and figure. One that is `chosen` must apply."""
    for name in chosen or choose_plots(subject):
        figure = Figure(_find_size(subject, name), layout="constrained")
        try:
            with progress.stage(f"drawing {name}"):
                if name == "effects" and isinstance(subject, Analysis):
                    _list_panels(subject, figure)
                elif name in _PANELLED and isinstance(subject, Analysis):
                    _draw_panels(subject, name, figure)
                else:
                    _draw(subject, name, figure.add_subplot())
        except style.NotApplicable as error:
            if chosen:
                raise InputError(f"Cannot draw {quote(name)}. {error.message}") from None
            continue
        yield name, CAPTIONS[name], figure


def _find_size(subject: Any, name: str) -> tuple[float, float]:
    measure = {"odds": forest.size, "subgroups": forest.size_subgroups}.get(name)
    return measure(subject) if measure and isinstance(subject, Analysis) else style.SIZE


def _draw(subject: Any, name: str, ax: Axes) -> None:
    if name not in CAPTIONS:
        raise refuse_unknown("plot", name, CAPTIONS)
    if isinstance(subject, Evaluated) and name not in choose_plots(subject):
        raise style.NotApplicable("This plot needs a fit.")
    getattr(plots, name)(subject, ax)


def draw_together(subject: Any, name: str | None) -> Figure:
    """Return one of pyplot's figures, with the named plot, or else the first few that apply."""
    from matplotlib import pyplot

    subject = Analysis.of(subject)
    names = [name] if name else choose_leading(each for each, *_ in figures(subject))
    widths, heights = zip(
        *[_find_size(subject, each) for each in names] or [style.SIZE], strict=True
    )
    figure = pyplot.figure(figsize=(sum(widths), max(heights)), layout="constrained")
    grid = figure.add_gridspec(1, len(widths), width_ratios=widths)
    for k, each in enumerate(names):
        _draw(subject, each, figure.add_subplot(grid[k]))
    if "inline" in pyplot.get_backend():  # which would show it, and then show what is returned
        pyplot.close(figure)
    return figure


def _draw_panels(fit: Analysis, name: str, figure: Figure) -> None:
    """Draw a plot once for each thing that it can show."""
    list_arguments, most, (across, width, height) = _PANELLED[name]
    panels = list_arguments(fit)[:most] or [()]
    across = min(2 if len(panels) == 4 else across, len(panels))
    down = -(-len(panels) // across)
    if panels[1:]:
        figure.set_size_inches(width * across, height * down)
    for place, arguments in enumerate(panels, 1):
        getattr(plots, name)(fit, figure.add_subplot(down, across, place), *arguments)


def _list_panels(fit: Analysis, figure: Figure) -> None:
    names = [variable.name for variable in Slices(fit).ranked[:_PANELS]]
    if len(names) <= 1:
        plots.effects(fit, figure.add_subplot())
        return
    across = 2 if len(names) in (2, 4) else 3
    down = -(-len(names) // across)
    figure.set_size_inches(10.5, 3.5 * down + 0.4)
    for k, name in enumerate(names):
        ax = plots.effects(fit, figure.add_subplot(down, across, k + 1), name)
        ax.set_title("", loc="left")
        ax.texts[0].remove()
        ax.set_ylabel("" if k % across else ax.get_ylabel())
        if k and not fit.equation.binary and (legend := ax.get_legend()):
            legend.remove()
    top = max(ax.get_ylim()[1] for ax in figure.axes)
    for ax in figure.axes:
        ax.set_ylim(-0.03 * top, top)
    title = "Predicted probability, with the other variables at their mean or commonest level"
    figure.suptitle(title, x=0.01, ha="left", fontsize=12)


def save(
    subject: Any,
    folder: files.PathLike,
    form: str,
    protected: files.Inputs,
    chosen: Sequence[str] = (),
) -> list[Path]:
    folder = files.check_folder(folder, protected)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {folder}: {error.strerror}.") from error
    saved = []
    for name, _, figure in figures(subject, chosen):
        with rc_context({"pdf.fonttype": 42}):  # journals refuse matplotlib's usual Type 3 fonts
            figure.savefig(content := io.BytesIO(), format=form, dpi=200)
        saved.append(Path(folder, f"{name}.{form}"))
        files.write(saved[-1], content.getvalue(), protected)
    return saved
