"""A font for labels that matplotlib's own cannot draw, such as Chinese ones."""

import logging
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from logitkit import progress

_PREFERRED = ("Noto Sans CJK SC", "Source Han Sans SC", "Microsoft YaHei", "PingFang SC")


def cover(label: Text) -> None:
    """Add installed fonts to the label's until it can be drawn, or say how to get one."""
    available = _list_characters(font_manager.findfont(label.get_fontproperties()))
    lacking = {ord(c) for c in label.get_text() if c.isprintable()} - available
    for name, path in _list_installed() if lacking else ():
        if lacking & _list_characters(path):
            label.set_fontfamily([*label.get_fontfamily(), name])
            if not (lacking := lacking - _list_characters(path)):
                return
    if lacking:
        _say_how_to_get_one()


@cache
def _say_how_to_get_one() -> None:
    progress.notice(
        "No font on this machine has some of the labels' characters, so the plots show boxes for "
        "them. For Chinese, Japanese or Korean, install Noto Sans CJK (on Debian or Ubuntu: apt "
        "install fonts-noto-cjk), and run this again.",
        logging.WARNING,
    )


@cache
def _list_characters(path: str) -> frozenset[int]:
    try:
        return frozenset(FT2Font(path).get_charmap())
    except (OSError, RuntimeError):
        return frozenset()


@cache
def _list_installed() -> list[tuple[str, str]]:
    """Names and files, the best first. matplotlib's list lacks fonts newer than its cache."""
    manager = font_manager.fontManager
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)
    # A family's regular face comes last, and so stands for it: the others have fewer characters.
    faces = sorted(
        manager.ttflist, key=lambda f: (f.style == "normal", f.weight in (400, "normal"))
    )
    fonts = {f.name: f.fname for f in faces if not f.name.startswith(("Last Resort", "."))}
    return sorted(fonts.items(), key=lambda f: (f[0] not in _PREFERRED, "Sans" not in f[0], f[0]))
