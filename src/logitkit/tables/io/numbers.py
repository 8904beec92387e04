"""How people write numbers and missing values. Functions take Arrow arrays of distinct cells."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from logitkit.engine.linalg import Array

# "Na" is sodium, so that one is matched by case.
EXACT_GAPS = ("", "NA", "na", "?", ".", "..", "...")
CASELESS_GAPS = (
    "n/a", "n.a", "n.a.", "nan", "nat", "null", "(null)", "<na>", "\\n", "#n/a", "#div/0!",
    "#value!", "#ref!", "#num!", "#name?", "#null!",
)  # fmt: skip
DASHES = ("-", "--", "---", "–", "—", "−")  # missing, unless the column also has "+"
GAP = "^(?:{}|(?i:{}))$".format(*("|".join(map(re.escape, g)) for g in (EXACT_GAPS, CASELESS_GAPS)))
DASH = f"^(?:{'|'.join(DASHES)})$"
GAPS_AMONG_NUMBERS = ("none", "unknown", "missing", "nil")  # among text, these are levels
GAP_AMONG_NUMBERS = f"^(?i:{'|'.join(GAPS_AMONG_NUMBERS)})$"
SURELY_POINT = re.compile(r"\s*[-+]?(?:\d*\.(?:\d\d?|\d{4,})|0?\.\d+|\d{4,}\.\d+)\s*")
ZERO_PADDED = r"^0\d+$"
PADDING = "\0 \t\r\n\xa0\u202f\u3000\u200b\ufeff"

UNIT = r"(?:(?:US|R|A|C|NZ|HK)?\p{Sc}|%|USD|EUR|GBP|CHF|JPY|CNY|INR|kr\.?|zł|元)"
_SPACE = r"[ \x{a0}\x{202f}\x{2009}]"


_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


def _build_number_pattern(decimal: str, thousands: str) -> str:
    marks = rf"(?:{thousands}|{_SPACE}|['’])"
    whole = (
        rf"(?:\d+|[1-9]\d{{0,2}}(?:{marks}\d{{3}})+|[1-9]\d?(?:{thousands}\d\d)+{thousands}\d{{3}})"
    )
    digits = rf"(?:(?:{whole}(?:{decimal}\d*)?|{decimal}\d+)(?:[eE][-+−]?\d+)?|(?i:inf|infinity))"
    before, after, sign = rf"{UNIT}{_SPACE}*", rf"{_SPACE}*{UNIT}", "[-+−–]"
    signed = rf"(?:{sign}?(?:{before})?|{before}{sign}){digits}(?:{after})?"
    signed += rf"|{whole}(?:{decimal}\d+)?-|{before}-"  # as accountants write a debit, and nothing
    return rf"^(?:{signed}|(?:{before})?\((?:{before})?{digits}(?:{after})?\))$"


NUMBER = {".": _build_number_pattern(r"\.", ","), ",": _build_number_pattern(",", r"\.")}
_BARE = {".": r"^-?\d+(?:\.\d+)?$", ",": r"^-?\d+(?:,\d+)?$"}


def match_pattern(words: Any, pattern: str) -> Array:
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
        written = words.take(others)
        digits = pc.replace_substring_regex(written, "[−–(]", "-")
        noise = rf"{UNIT}|{_SPACE}|['’){',' if decimal == '.' else '.'}]"
        digits = pc.replace_substring(pc.replace_substring_regex(digits, noise, ""), ",", ".")
        digits = pc.replace_substring_regex(digits, "^(.*)-$", r"-0\1")
        values[others] = digits.cast("float64").to_numpy() / np.where(
            match_pattern(written, "%"), 100, 1
        )
    return values


def read_plain_numbers(text: Any) -> Array | None:
    """Return a column's values if it has only numbers as programs write them and common spellings
    of a missing value; otherwise None."""
    cleaners: list[Callable[[Any], Any]] = [lambda cells: cells, _nullify_missing]
    for clean in cleaners:
        try:
            clean(text[:32]).cast("float64")  # fail early on a column of text
            cleaned = clean(text)
            values: Array = cleaned.cast("float64").to_numpy(zero_copy_only=False)
        except pa.ArrowInvalid:
            continue
        if any(SURELY_POINT.fullmatch(word or "") for word in cleaned[:32].to_pylist()):
            return values  # among measurements, 05 is no code
        suspects = cleaned.filter(pc.starts_with(cleaned, "0"))
        return None if match_pattern(suspects, ZERO_PADDED).any() else values
    return None


def _nullify_missing(text: Any) -> Any:
    text = pc.ascii_trim_whitespace(text)
    return pc.if_else(pc.is_in(text, pa.array(["", "NA", "?", "N/A", "NULL"])), None, text)
