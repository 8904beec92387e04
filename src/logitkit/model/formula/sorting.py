"""The natural sort order of labels: numbers by value, and text by its letters and numbers."""

import math
import re
from collections.abc import Collection

# An optional minus sign, but not the dash of a range such as 40-79 or 40 -79.
_SIGN = r"(?:(?<![\w.)\]])(?<!\d )[-−])?"
# A number that may have commas for thousands, such as 1,200.5.
_NUMBER = re.compile(rf"({_SIGN}\d+(?:,\d{{3}}(?!\d))*(?:\.\d+)?)")
# In an interval such as (1,200], a comma separates numbers and does not mark thousands.
_IN_BRACKETS = re.compile(rf"({_SIGN}(?:\d+(?:\.\d+)?(?:e[-+]\d+)?|\binf\b))")
# The signs and words that put a label just below its number, or just above it.
_BELOW = re.compile(r"[<≤]|\b(?:under|below|less than|up to)\b")
_ABOVE = re.compile(r"[>≥]|\b(?:over|above|more than)\b")
# Those, and any punctuation, at the end of the text before a number. They do not sort as text.
_BEFORE_A_NUMBER = re.compile(rf"(?:{_BELOW.pattern}|{_ABOVE.pattern}|[^\w<≤>≥])+$")
# Only this many characters of a label go into its key, which bounds the time spent matching.
_KEY_LENGTH = 200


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
    alphabetical = sorted(words, key=lambda word: (word.casefold(), word))
    if not any(math.isnan(parse_float(word)) for word in words):
        return sorted(alphabetical, key=parse_float)
    return sorted(alphabetical, key=_make_sort_key) if by_numbers else alphabetical


def _make_sort_key(word: str) -> list[tuple[str, float, int]]:
    """Return a word's natural sort key.

    For each number in it, the key has the text before it, its value, and −1, 0 or 1 for "below",
    neither or "above". The text after the last number comes last.
    """
    word = word.casefold()[:_KEY_LENGTH]
    pattern = _IN_BRACKETS if word.startswith(("(", "[")) else _NUMBER
    *pieces, rest = pattern.split(word)  # text and numbers by turns
    key = []
    for text, number in zip(pieces[::2], pieces[1::2], strict=True):
        value = float(number.replace(",", "").replace("−", "-"))
        side = bool(_ABOVE.search(text)) - bool(_BELOW.search(text))
        key.append((_BEFORE_A_NUMBER.sub("", text), value, side))
    return [*key, (rest, -math.inf, 0)]
