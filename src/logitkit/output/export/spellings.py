"""How `predict` matches a label, as tables that a database or a graph can look words up in."""

import unicodedata
from itertools import chain, groupby
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

from logitkit.model.formula.variables import GAP, Category, normalise_label, tidy
from logitkit.tables.io import numbers

# DuckDB loads a CSV column of yes and no as booleans, which then print as these words.
_AS_BOOLEANS = {"yes": "true", "no": "false"}

# What a table may put after a whole number that is a code for missing values, as in 99.0 or 99,00.
_ZERO_DECIMALS = (".0", ".00", ",0", ",00")

# Lowers only the ASCII letters, as some databases do.
_LOWER_ASCII = str.maketrans(ascii_uppercase, ascii_lowercase)

# The code points of accented Latin, Greek and Cyrillic letters, which combine with no others.
_CASED = [*range(0xC0, 0x180), *range(0x391, 0x3CA), *range(0x400, 0x460)]

# Ranges of such letters that have no case: Hebrew, Arabic, hiragana, katakana, Han and Hangul.
_CASELESS = "\u05d0-\u05ea\u0621-\u064a\u3041-\u3096\u30a1-\u30fc\u4e00-\u9fff\uac00-\ud7a3"

# The range of the printable ASCII characters.
_PRINTABLE_ASCII = " -~"


class Spellings(NamedTuple):
    """Lookup tables from a word to its level code, to be tried in this order.

    Attributes:
        written: Words as they are.
        tidied: Words without padding or repeated spaces.
        lowered: Words that are tidied, and also in lower case.
    """

    written: dict[str, int]
    tidied: dict[str, int]
    lowered: dict[str, int]

    @classmethod
    def of(cls, category: Category) -> "Spellings":
        """Return a category's lookup tables, with the words for missing values."""
        column_type = category.type
        tidied, lowered = _index_labels(category)
        dashes = () if column_type.dash_is_level else numbers.DASHES
        missing_codes = [code.lower() for code in column_type.gaps]
        integers = [code for code in missing_codes if code.lstrip("-").isdigit()]
        missing_codes += [code + decimals for code in integers for decimals in _ZERO_DECIMALS]
        return cls(
            written=category.spellings | dict.fromkeys(column_type.gaps, GAP),
            tidied=dict.fromkeys([*numbers.EXACT_GAPS, *dashes], GAP) | tidied,
            lowered=lowered | dict.fromkeys([*numbers.CASELESS_GAPS, *missing_codes], GAP),
        )

    def find_sure_characters(self) -> str:
        """Return the contents of a regular expression's character class.

        A word that has only these characters and is in none of the tables is certainly an unseen
        label, and not a known one in another form.
        """
        alphabet = set(chain.from_iterable(self.lowered))

        def is_sure(letter: str) -> bool:
            """A letter is in doubt if normalising it gives other letters that known labels have."""
            folded = unicodedata.normalize("NFKC", letter).casefold()
            return letter.isalpha() and (folded == letter or not alphabet.issuperset(folded))

        sure = [code for code in _CASED if is_sure(chr(code))]
        return _PRINTABLE_ASCII + _write_ranges(sure) + _CASELESS


def _index_labels(category: Category) -> tuple[dict[str, int], dict[str, int]]:
    """Return the level codes of the tidied labels whose case matters, and of the other labels in
    lower case."""
    tidied: dict[str, int] = {}
    lowered: dict[str, int] = {}
    for word, code in category.spellings.items():
        if code < 0:
            continue
        normal_form = normalise_label(word, category.exact_up_to)
        case_matters = normalise_label(word.swapcase(), category.exact_up_to) != normal_form
        if case_matters or word in category.type.literal:
            tidied[tidy(word)] = code
        else:
            # A database may leave other letters than ASCII as they are, so list their usual cases.
            forms = (normal_form, tidy(word), normal_form.upper(), normal_form.title())
            lowered |= dict.fromkeys((form.translate(_LOWER_ASCII) for form in forms), code)
    if lowered.keys() <= _AS_BOOLEANS.keys():
        lowered |= {_AS_BOOLEANS[word]: code for word, code in lowered.items()}
    return tidied, lowered


def _write_ranges(code_points: list[int]) -> str:
    """Return these rising code points as the ranges of a character class, such as a-cx."""
    ranges = []
    # Consecutive code points all differ from their index by the same amount.
    for _, pairs in groupby(enumerate(code_points), lambda pair: pair[1] - pair[0]):
        letters = [chr(code_point) for _, code_point in pairs]
        ranges.append(letters[0] if len(letters) == 1 else f"{letters[0]}-{letters[-1]}")
    return "".join(ranges)
