"""Name each option in a message as its reader writes it.

The source writes options as flags, and saved models keep them so. They are respelled on the way
out. The command keeps them. An estimator has none of these options, so it drops the advice. For
Python, the option's declaration decides:

    --firth, --no-intercept       firth=True, intercept=False
    --cv 5, --solver gd           cv=5, solver="gd"
    --missing multiple or impute  missing="multiple" or "impute"
    --na 'x=77,88'                na="x=77,88"
    --cluster                     cluster=
    predict --threshold 0.2       predict(threshold=0.2)

Write a user's text with `quoted`: nothing in quotes is altered, and after a flag it is the value.
"""

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import Field
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

from logitkit.errors import InputError, refuse_unknown
from logitkit.features.scan.options import Scanning
from logitkit.options import PARTS, Evaluating, Scoring, caller
from logitkit.options.outputs import Outputs
from logitkit.options.values import COLUMN, SWITCH, Value, format_flag

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Text as repr() or a formula quotes it. An apostrophe, as in Firth's, opens nothing.
_QUOTED = re.compile(r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|`[^`]*`)(?!\w)""")
_FLAG = re.compile(
    r"(?:\b(?P<function>fit|predict) |(?<![^\s(]))(?P<flag>--[a-z][a-z0-9-]*)(?![^\s.,;:)=])"
)
# A word without the punctuation that follows it, or a decimal mark alone.
_WORD = re.compile(r"\S*[^\s.,;:)]|[.,]")
_ALTERNATIVE = re.compile(r"(?P<separator>, | or )(?P<word>\w+)(?![\w=-])")
_SENTENCE_BREAK = re.compile(r"(?<=\.) (?=[A-Z]|--)")
_WITHOUT_KEYWORD = {"--json": "to_dict()"}

_RIDGE = (
    'give penalty="l2", standardize=False and strength={}, for n rows. Or leave out strength to '
    "have it chosen, or use logitkit.sklearn.LogisticRegression."
)
# Other libraries' keywords, and how each is said here.
_FOREIGN = {
    "C": "For scikit-learn's C, " + _RIDGE.format("1/(C*n)"),
    "alpha": "For scikit-learn's alpha, or the textbook's λ, "
    + _RIDGE.format("alpha/n")
    + " For an interval's alpha, give level=1-alpha.",
    "lambda_": "For the textbook's λ, " + _RIDGE.format("λ/n"),
    "sample_weight": "Give frequency_weights= for counts, or sampling_weights= for a survey.",
    "fit_intercept": "Give intercept=False to fit none.",
    "max_iter": 'A fit goes on to the optimum. With solver="gd", give iterations=.',
    "random_state": "Give seed= for folds and resamples.",
}


def spell(message: str, user_texts: Collection[str] = ()) -> str:
    """Return the message with its options named for the current way in.

    `user_texts` has any of the user's own words that the message may hold without quotes.
    """
    way = caller.way_in.get()
    if way == "command" or "--" not in message:
        return message
    user_texts = [*user_texts, *(caller.flag_like_names.get() or ())]
    if way == "estimator":
        message = _drop_advice(message, user_texts) or message
    return _write_keywords(message, user_texts)


def spell_errors(
    function: Callable[Arguments, Result], known_keywords: frozenset[str] | None = None
) -> Callable[Arguments, Result]:
    """Return the function with its refusals spelled for the way in.

    Any keyword but the `known_keywords`, if they are given, is refused with the nearest name.
    """

    @wraps(function)
    def call(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        if keywords and known_keywords and (unknown := keywords.keys() - known_keywords):
            if (name := min(unknown)) in _FOREIGN and "penalty" in known_keywords:
                raise InputError(f"There is no option {name}= here. {_FOREIGN[name]}")
            what = f"option of {function.__name__} called"
            raise refuse_unknown(what, min(unknown), sorted(known_keywords))
        token = caller.flag_like_names.set(set(caller.flag_like_names.get() or ()))
        try:
            return function(*arguments, **keywords)
        except InputError as error:
            given = [*arguments, *keywords.values()]
            texts = [str(each) for each in given if isinstance(each, str | os.PathLike)]
            error.args = (spell(str(error), [*texts, *map(os.path.basename, texts)]),)
            raise
        finally:
            caller.flag_like_names.reset(token)

    return call


@cache
def _index_options() -> dict[str, Field[Any]]:
    """Return each option's declaration by its flag; a switch's also by its --no- flag."""
    declared = [
        entry
        for kind in (*PARTS, Scoring, Evaluating, Scanning, Outputs)
        for entry in kind.options()
    ]
    switches = [entry for entry in declared if entry.metadata["value"] is SWITCH]
    return {format_flag(each.name): each for each in declared} | {
        format_flag(f"no_{each.name}"): each for each in switches
    }


def _find_user_spans(message: str, user_texts: Iterable[str]) -> list[range]:
    """Return the positions of the message's quotations, and of the user's unquoted words."""
    found = list(_QUOTED.finditer(message))
    for text in user_texts:
        if "--" in text:
            found += re.finditer(re.escape(text), message)
    return [range(*match.span()) for match in found]


def _find_flags(message: str, user_texts: Iterable[str]) -> Iterator[re.Match[str]]:
    """Yield the flags that name an option, and are no part of the user's text."""
    spans = _find_user_spans(message, user_texts)
    for match in _FLAG.finditer(message):
        is_users = any(match.start("flag") in span and match.end() - 1 in span for span in spans)
        if not is_users and (
            match["flag"] in _index_options() or match["flag"] in _WITHOUT_KEYWORD
        ):
            yield match


def _drop_advice(message: str, user_texts: Collection[str]) -> str:
    """Return the sentences that name no option. In place of a penalty, advise the estimator's C."""
    spans, flags = _find_user_spans(message, user_texts), list(_find_flags(message, user_texts))
    breaks = [match.start() for match in _SENTENCE_BREAK.finditer(message)]
    ends = [at for at in breaks if not any(at in span for span in spans)]
    kept = [
        message[before + 1 : end]
        for before, end in zip([-1, *ends], [*ends, len(message)], strict=True)
        if not any(before < match.start() < end for match in flags)
    ]
    if any(match["flag"] == "--penalty" for match in flags):
        kept.append("Give a smaller, finite C.")
    return " ".join(kept)


def _write_keywords(message: str, user_texts: Iterable[str]) -> str:
    """Return the message with each flag, and its value, as a Python keyword argument."""
    pieces, done = [], 0
    for match in _find_flags(message, user_texts):
        name, end = match["flag"], match.end()
        entry = _index_options().get(name)
        if entry is None:
            argument = _WITHOUT_KEYWORD[name]
        elif entry.metadata["value"] is SWITCH:
            argument = f"{entry.name}={name == format_flag(entry.name)}"
        else:
            setting, end = _read_setting(message, end, entry.metadata["value"])
            argument = f"{entry.name}={setting}"
        if match["function"]:
            argument = f"{match['function']}({argument})"
        pieces += [message[done : match.start()], argument]
        done = end
    return "".join([*pieces, message[done:]])


def _read_setting(message: str, start: int, value: Value) -> tuple[str, int]:
    """Return the value after the flag that ends at `start`, as Python, and where that value ends.

    It is "" where the sentence goes on without one, as in "--cluster needs two clusters".
    """
    joined = message.startswith("=", start)
    if not (joined or message.startswith(" ", start)):
        return "", start
    if quotation := _QUOTED.match(message, start + 1):
        text = quotation[0]
        return (text if '"' in text else f'"{text[1:-1]}"'), quotation.end()
    if not (match := _WORD.match(message, start + 1)):
        return "", start
    word, end = match[0], match.end()
    if word == value.metavar and word.isalpha():  # a placeholder, as in --explain N
        return "", end
    if value.is_free_text:
        is_no_prose = word == "none" or (re.search(r"[\d=.,_]", word) and not word.startswith("--"))
        is_last_name = value is COLUMN and message[end:] == "."
        return (_write_literal(word), end) if joined or is_no_prose or is_last_name else ("", start)
    if (first := value.read(word)) is None:
        return "", start
    setting = _write_literal(first)
    while (other := _ALTERNATIVE.match(message, end)) and value.read(other["word"]) is not None:
        setting += other["separator"] + _write_literal(value.read(other["word"]))
        end = other.end()
    return setting, end


def _write_literal(setting: object) -> str:
    literal = repr(setting)
    return f'"{literal[1:-1]}"' if isinstance(setting, str) and '"' not in literal else literal
