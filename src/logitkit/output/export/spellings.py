"""How `predict` matches a label, as tables that a database or a graph can look words up in."""

import unicodedata
from itertools import chain, groupby
from string import ascii_lowercase, ascii_uppercase
from typing import NamedTuple

from logitkit.model.formula.variables import GAP, Category, normalise_label, tidy
from logitkit.tables.io import numbers

_AS_BOOLEANS = {"yes": "true", "no": "false"}
_LOWER_ASCII = str.maketrans(ascii_uppercase, ascii_lowercase)
# Letters that combine with no others: Latin, Greek and Cyrillic, then those that have no case.
_CASED = [*range(0xC0, 0x180), *range(0x391, 0x3CA), *range(0x400, 0x460)]
_CASELESS = "\u05d0-\u05ea\u0621-\u064a\u3041-\u3096\u30a1-\u30fc\u4e00-\u9fff\uac00-\ud7a3"


class Spellings(NamedTuple):
    """Lookup tables from a word to its level code, to be tried in this order.

    `written` has words as they are; `tidied` has them without padding or repeated spaces; and
    `lowered` has them also in lower case.
    """

    written: dict[str, int]
    tidied: dict[str, int]
    lowered: dict[str, int]

    @classmethod
    def of(cls, category: Category) -> "Spellings":
        """Return a category's lookup tables, with the words for missing values."""
        column_type, tidied, lowered = category.type, dict[str, int](), dict[str, int]()
        for word, code in category.spellings.items():
            if code < 0:
                continue
            normal_form = normalise_label(word, category.exact_up_to)
            case_matters = normalise_label(word.swapcase(), category.exact_up_to) != normal_form
            if case_matters or word in column_type.literal:
                tidied[tidy(word)] = code
            else:  # some databases lower only ASCII
                forms = (normal_form, tidy(word), normal_form.upper(), normal_form.title())
                lowered |= dict.fromkeys((form.translate(_LOWER_ASCII) for form in forms), code)
        if lowered.keys() <= {"yes", "no"}:  # which DuckDB loads from a CSV file as booleans
            lowered |= {_AS_BOOLEANS[word]: code for word, code in lowered.items()}
        dashes = () if column_type.dash_is_level else numbers.DASHES
        codes = [code.lower() for code in column_type.gaps]
        integers = [code for code in codes if code.lstrip("-").isdigit()]
        codes += [code + end for code in integers for end in (".0", ".00", ",0", ",00")]
        tidied = dict.fromkeys([*numbers.EXACT_GAPS, *dashes], GAP) | tidied
        lowered |= dict.fromkeys([*numbers.CASELESS_GAPS, *codes], GAP)
        return cls(category.spellings | dict.fromkeys(column_type.gaps, GAP), tidied, lowered)

    def find_sure_characters(self) -> str:
        """Return the contents of a regular expression's character class.

        A word that has only these characters and is in none of the tables is certainly an unseen
        label, and not a known one in another form.
        """
        alphabet = set(chain.from_iterable(self.lowered))

        def is_sure(letter: str) -> bool:
            folded = unicodedata.normalize("NFKC", letter).casefold()
            return letter.isalpha() and (folded == letter or not alphabet.issuperset(folded))

        sure = [code for code in _CASED if is_sure(chr(code))]
        # Consecutive code points all differ from their index by the same amount.
        groups = groupby(enumerate(sure), lambda pair: pair[1] - pair[0])
        runs = ([code for _, code in run] for _, run in groups)
        ranges = (chr(run[0]) + f"-{chr(run[-1])}" * (len(run) > 1) for run in runs)
        return " -~" + "".join(ranges) + _CASELESS
