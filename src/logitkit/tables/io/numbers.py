"""How people write numbers and missing values. Functions take Arrow arrays of distinct cells."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.engine.linalg import Array

# Spellings of a missing value whose case matters: "Na" is sodium.
EXACT_GAPS = ("", "NA", "na", "?", ".", "..", "...")
# Spellings of a missing value in any case, with the errors of spreadsheets.
CASELESS_GAPS = (
    "n/a", "n.a", "n.a.", "nan", "nat", "null", "(null)", "<na>", "\\n", "#n/a", "#div/0!",
    "#value!", "#ref!", "#num!", "#name?", "#null!",
)  # fmt: skip
# These are missing, unless the column also has "+".
DASHES = ("-", "--", "---", "–", "—", "−")
# These are missing among numbers or dates, and are levels among text.
GAPS_AMONG_NUMBERS = ("none", "unknown", "missing", "nil")
# The spellings of a missing value that the fast reader of plain numbers knows.
_COMMON_GAPS = ["", "NA", "?", "N/A", "NULL"]

# Patterns for a whole trimmed cell with one of those spellings.
GAP = "^(?:{exact}|(?i:{caseless}))$".format(
    exact="|".join(map(re.escape, EXACT_GAPS)),
    caseless="|".join(map(re.escape, CASELESS_GAPS)),
)
DASH = f"^(?:{'|'.join(DASHES)})$"
GAP_AMONG_NUMBERS = f"^(?i:{'|'.join(GAPS_AMONG_NUMBERS)})$"
ANY_GAP = "|".join([GAP, DASH, GAP_AMONG_NUMBERS])

# A number whose point cannot separate thousands, as in 1.5, 1.2345, 0.123 and 1234.567.
SURELY_POINT = re.compile(r"\s*[-+]?(?:\d*\.(?:\d\d?|\d{4,})|0?\.\d+|\d{4,}\.\d+)\s*")
# Digits with a leading zero, as a code such as 007 has.
ZERO_PADDED = r"^0\d+$"
# What is trimmed from the ends of a cell: NUL, spaces of several widths and the byte order mark.
PADDING = "\0 \t\r\n\xa0\u202f\u3000\u200b\ufeff"
# A percent sign, or a currency's sign or abbreviation.
UNIT = r"(?:(?:US|R|A|C|NZ|HK)?\p{Sc}|%|USD|EUR|GBP|CHF|JPY|CNY|INR|kr\.?|zł|元)"
# A space within a number: plain, no-break, narrow no-break or thin.
_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"
# From each full-width character to its ASCII form. Unicode keeps them a fixed distance apart.
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
# From this size on, a float64 cannot hold every integer.
_LONG_INTEGER = 2**53
# The first cells of a column, which are tried before the whole of it is cast to numbers.
_TRIAL_CELLS = 32


def _build_number_pattern(decimal: str, thousands: str) -> str:
    """Return the pattern of a number, given the patterns of its two marks.

    The examples have a decimal point.
    """
    separator = rf"(?:{thousands}|{_SPACE}|['’])"
    in_threes = rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+"  # 1,234,567
    in_lakhs = rf"[1-9]\d?(?:{thousands}\d\d)+{thousands}\d{{3}}"  # 12,34,567
    whole = rf"(?:\d+|{in_threes}|{in_lakhs})"
    mantissa = rf"(?:{whole}(?:{decimal}\d*)?|{decimal}\d+)"
    magnitude = rf"(?:{mantissa}(?:[eE][-+−]?\d+)?|(?i:inf|infinity))"
    sign = "[-+−–]"
    prefix = rf"{UNIT}{_SPACE}*"
    suffix = rf"{_SPACE}*{UNIT}"
    forms = (
        rf"(?:{sign}?(?:{prefix})?|{prefix}{sign}){magnitude}(?:{suffix})?",  # -$12, $-12, 12%
        rf"{whole}(?:{decimal}\d+)?-",  # 12-, as accountants write −12
        rf"{prefix}-",  # $-, as they write 0
        rf"(?:{prefix})?\((?:{prefix})?{magnitude}(?:{suffix})?\)",  # ($12), which is −12 too
    )
    return rf"^(?:{'|'.join(forms)})$"


# For each decimal mark, the pattern of every number that can be read.
NUMBER = {".": _build_number_pattern(r"\.", ","), ",": _build_number_pattern(",", r"\.")}
# For each decimal mark, the pattern of a number with no unit, separators or exponent.
_BARE = {".": r"^-?\d+(?:\.\d+)?$", ",": r"^-?\d+(?:,\d+)?$"}


def has_long_integers(values: Array) -> bool:
    """Return whether any value is so large that two different ids could round to one float."""
    return bool((np.abs(values) >= _LONG_INTEGER).any())


def match_pattern(words: Any, pattern: str) -> Array:
    """Return which words contain a match of the pattern, in RE2's syntax, shape (words,)."""
    return np.asarray(pc.match_substring_regex(words, pattern).to_numpy(zero_copy_only=False))


def trim_words(words: Any) -> Any:
    """Return the words without padding, and with full-width signs and digits as plain ones."""
    words = pc.utf8_trim(words, PADDING)
    if pc.all(pc.string_is_ascii(words), min_count=0).as_py():
        return words
    wide = match_pattern(words, r"[\x{ff01}-\x{ff5e}]")
    narrow = [word.translate(_FULL_WIDTH) for word in words.filter(wide).to_pylist()]
    return pc.replace_with_mask(words, wide, pa.array(narrow, words.type)) if narrow else words


def read_numbers(words: Any, decimal: str) -> Array:
    """Return the trimmed words' values, NaN for non-numbers. 12% is 0.12, and (12) is −12."""
    values = np.full(len(words), np.nan)
    bare = match_pattern(words, _BARE[decimal])
    values[bare] = pc.replace_substring(words.filter(bare), ",", ".").cast("float64").to_numpy()
    others = np.flatnonzero(~bare)
    others = others[match_pattern(words.take(others), NUMBER[decimal])]
    if len(others):
        values[others] = _read_formatted_numbers(words.take(others), decimal)
    return values


def _read_formatted_numbers(words: Any, decimal: str) -> Array:
    """Return the values of words that match `NUMBER`, by rewriting them as plain numbers."""
    thousands = "," if decimal == "." else "."
    plain = pc.replace_substring_regex(words, "[−–(]", "-")
    plain = pc.replace_substring_regex(plain, rf"{UNIT}|{_SPACE}|['’){thousands}]", "")
    plain = pc.replace_substring(plain, ",", ".")
    # A trailing minus goes to the front. The added 0 makes a number of a minus that stands alone.
    plain = pc.replace_substring_regex(plain, "^(.*)-$", r"-0\1")
    divisor = np.where(match_pattern(words, "%"), 100, 1)
    return np.asarray(plain.cast("float64").to_numpy() / divisor)


def read_plain_numbers(text: Any) -> Array | None:
    """Return a column's values if Arrow can cast it to floats, and otherwise None.

    The cast is tried on the cells as they are, and then with common spellings of a missing value
    made null. A column of codes with leading zeros gives None, so that they keep their spelling.
    """
    cleaners: list[Callable[[Any], Any]] = [lambda cells: cells, _nullify_missing]
    for clean in cleaners:
        try:
            clean(text[:_TRIAL_CELLS]).cast("float64")  # fail early on a column of text
            cleaned = clean(text)
            values: Array = cleaned.cast("float64").to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            continue
        if any(SURELY_POINT.fullmatch(word or "") for word in cleaned[:_TRIAL_CELLS].to_pylist()):
            return values  # among measurements, 05 is no code
        suspects = cleaned.filter(pc.starts_with(cleaned, "0"))
        return None if match_pattern(suspects, ZERO_PADDED).any() else values
    return None


def _nullify_missing(text: Any) -> Any:
    text = pc.ascii_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(_COMMON_GAPS)), None, text)
