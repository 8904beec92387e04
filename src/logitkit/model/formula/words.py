"""What a label means: which of two is the reference, and whether one is no answer at all.

The words themselves are in `words.toml`, by language.
"""

import re
import unicodedata
from functools import cache
from itertools import takewhile
from pathlib import Path

# A number or a letter that only lists an answer, as in "2. No", "(2) No" or "b) No".
_ENUMERATOR = re.compile(r"^(?:[(\[]?-?\d+\s*[.):=\]、\s-]+|\(?[a-z]\)\s*)(?=\D)")
_RESULT_SIGN = re.compile(r"(?<=\w)\s*\([-+−]+\)$")  # as in "negative (-)"
# Removing one of these from a label may leave the other label, as with "not employed".
_NEGATIONS = (
    r"\b(?:did |does |is |was )?(?:not|non|no|never|without|nicht|kein|sans|sin|não|sem|не) ",
    r"\bnot?",
    r"\bnon",
    r"^(?:un|in|im|dis|не)",
    r"[不非未無无没沒]",
)
# Two inflections of a word, such as survive and survived, share at least this many letters.
_SHARED_LETTERS = 4
# After the letters that they share, neither has more than this many.
_ENDING_LETTERS = 3


def is_reference(label: str, other: str) -> bool:
    """Return whether, of two labels, this is the one that the other is usually compared with."""
    label, other = _simplify(label), _simplify(other)
    return _names_absence(label, other) and not _names_absence(other, label)


def is_no_answer(label: str) -> bool:
    """Return whether a label says that there is no answer, as "Don't know" does."""
    return bool(_compile_no_answer().match(_simplify(label)))


def _simplify(label: str) -> str:
    """Return a label in lower case, without any enumerator, and with spaces for its hyphens."""
    text = unicodedata.normalize("NFKC", label).casefold().replace("’", "'").strip()
    text = _RESULT_SIGN.sub("", _ENUMERATOR.sub("", text))
    return re.sub(r"(?<=\w)[\s_-]+(?=\w)", " ", text).strip()


@cache
def _read_words() -> dict[str, frozenset[str]]:
    """Return each kind of word, with all its languages together."""
    import tomllib

    tables = tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8"))
    return {
        kind: frozenset(_simplify(word) for words in languages.values() for word in words)
        for kind, languages in tables.items()
    }


@cache
def _compile_no_answer() -> re.Pattern[str]:
    """Return the pattern of a label that starts with a phrase for no answer.

    The phrase must be the whole label, or be followed by punctuation, "to" or "or", as in "Don't
    know / refused". One that itself ends in "to" may be followed by any word.
    """
    words = "|".join(map(re.escape, sorted(_read_words()["no_answer"])))
    return re.compile(rf"\W*(?:{words})(?:\W*$|\W*[,;/(:、]| to | or | ?-|(?<= to) )")


def _mentions(label: str, kind: str) -> bool:
    """Return whether a label holds a word of this kind. Asian scripts put no spaces around one."""
    return any(
        word in label and (unicodedata.east_asian_width(word[0]) == "W" or _has_word(label, word))
        for word in _read_words()[kind]
    )


def _has_word(label: str, word: str) -> bool:
    return bool(re.search(rf"\b{re.escape(word)}\b", label))


def _names_absence(label: str, other: str) -> bool:
    """Return whether a label says no, names controls or a sound loan, or negates the other."""
    words = _read_words()
    if _is_good_loan(other, label):
        return False
    answer = label.partition(",")[0]  # as in "No, never"
    if answer in words["no"] or label in words["healthy"] or f"{label}|{other}" in words["pairs"]:
        return True
    names_controls = _mentions(label, "control") and not _mentions(other, "control")
    if names_controls or _is_good_loan(label, other):
        return True
    stems = {re.sub(negation, "", label, count=1) for negation in _NEGATIONS} - {label}
    return any(stem == other or _is_inflection(stem, other) for stem in stems)


def _is_good_loan(label: str, other: str) -> bool:
    """Return whether a label is that of a good loan, and the other that of a bad one."""
    is_good = label in _read_words()["sound"] or label == other.replace("bad", "good")
    return is_good and label != other and _mentions(other, "adverse")


def _is_inflection(stem: str, other: str) -> bool:
    """Return whether two words differ only at their ends, as survive and survived do."""
    letters = zip(stem, other, strict=False)
    shared = len(list(takewhile(lambda pair: pair[0] == pair[1], letters)))
    return shared >= max(_SHARED_LETTERS, max(len(stem), len(other)) - _ENDING_LETTERS)
