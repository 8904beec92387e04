"""The natural sort order of labels: numbers by value, and text by its letters and numbers."""

import math
import re
from collections.abc import Collection

_SIGN = r"(?:(?<![\w.)\]])(?<!\d )[-−])?"  # not the dash of a range
_NUMBER = re.compile(rf"({_SIGN}\d+(?:,\d{{3}}(?!\d))*(?:\.\d+)?)")
# In an interval such as (1,200], a comma separates numbers and does not mark thousands.
_IN_BRACKETS = re.compile(rf"({_SIGN}(?:\d+(?:\.\d+)?(?:e[-+]\d+)?|\binf\b))")
_BELOW = re.compile(r"[<≤]|\b(?:under|below|less than|up to)\b")
_ABOVE = re.compile(r"[>≥]|\b(?:over|above|more than)\b")
_BEFORE_A_NUMBER = re.compile(rf"(?:{_BELOW.pattern}|{_ABOVE.pattern}|[^\w<≤>≥])+$")


def parse_float(word: str) -> float:
    """Return a word as a number, or NaN if it is not one."""
    try:
        return float(word)
    except ValueError:
        return math.nan


def sort_labels(words: Collection[str], by_numbers: bool) -> list[str]:
    """Return the words sorted: by value if all are numbers, and otherwise ignoring case.

    With `by_numbers`, stage 2 comes before stage 10, and <40 before 40-79 and 120+.
    """
    plain = sorted(words, key=lambda word: (word.casefold(), word))
    if not any(math.isnan(parse_float(word)) for word in words):
        return sorted(plain, key=parse_float)
    return sorted(plain, key=_make_sort_key) if by_numbers else plain


def _make_sort_key(word: str) -> list[tuple[str, float, int]]:
    """Return a word's natural sort key.

    For each number in it, the key has the text before it, its value, and −1, 0 or 1 for "below",
    neither or "above". The text after the last number comes last.
    """
    word = word.casefold()[:200]
    *pieces, rest = (_IN_BRACKETS if word.startswith(("(", "[")) else _NUMBER).split(word)
    return [
        (
            _BEFORE_A_NUMBER.sub("", text),
            float(number.replace(",", "").replace("−", "-")),
            bool(_ABOVE.search(text)) - bool(_BELOW.search(text)),
        )
        for text, number in zip(pieces[::2], pieces[1::2], strict=True)
    ] + [(rest, -math.inf, 0)]
