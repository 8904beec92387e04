"""A font for labels that matplotlib's own cannot draw, such as Chinese ones."""

import logging
from contextlib import suppress
from functools import cache

from matplotlib import font_manager
from matplotlib.ft2font import FT2Font
from matplotlib.text import Text

from logitkit import progress

# The font families that are tried first. They cover Chinese, on Linux, Windows and macOS.
_PREFERRED = ("Noto Sans CJK SC", "Source Han Sans SC", "Microsoft YaHei", "PingFang SC")


def cover(label: Text) -> None:
    """Add installed fonts to the label's until it can be drawn, or say how to get one."""
    available = _list_characters(font_manager.findfont(label.get_fontproperties()))
    needed = {ord(character) for character in label.get_text() if character.isprintable()}
    lacking = needed - available
    if not lacking:
        return
    for name, path in _list_installed():
        supplied = lacking & _list_characters(path)
        if supplied:
            label.set_fontfamily([*label.get_fontfamily(), name])
            lacking -= supplied
        if not lacking:
            return
    _say_how_to_get_one()


@cache
def _say_how_to_get_one() -> None:
    """Warn that a font is missing. The cache makes that happen only once in a process."""
    progress.notice(
        "No font on this machine has some of the labels' characters, so the plots show boxes for "
        "them. For Chinese, Japanese or Korean, install Noto Sans CJK (on Debian or Ubuntu: apt "
        "install fonts-noto-cjk), and run this again.",
        logging.WARNING,
    )


@cache
def _list_characters(path: str) -> frozenset[int]:
    """Return the code points that a font's file has glyphs for; none if it cannot be read."""
    try:
        return frozenset(FT2Font(path).get_charmap())
    except (OSError, RuntimeError):
        return frozenset()


@cache
def _list_installed() -> list[tuple[str, str]]:
    """Return the name and the file of each installed font family, in the order to try them."""
    manager = font_manager.fontManager
    # matplotlib's list lacks any font that was installed after its cache was written.
    for path in set(font_manager.findSystemFonts()) - {font.fname for font in manager.ttflist}:
        with suppress(OSError, RuntimeError, ValueError):
            manager.addfont(path)
    # A family's regular face comes last, and so stands for it: the others have fewer characters.
    faces = sorted(
        manager.ttflist, key=lambda face: (face.style == "normal", face.weight in (400, "normal"))
    )
    # Last Resort has only placeholders, and a leading dot marks a font that is private to macOS.
    paths = {
        face.name: face.fname for face in faces if not face.name.startswith(("Last Resort", "."))
    }
    names = sorted(paths, key=lambda name: (name not in _PREFERRED, "Sans" not in name, name))
    return [(name, paths[name]) for name in names]
