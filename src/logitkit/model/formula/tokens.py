"""The tokens of a formula or a condition, read one at a time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from logitkit import limits
from logitkit.errors import InputError, quote
from logitkit.options.values import clean_name

NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TOKEN = re.compile(
    rf"`[^`]*`|'[^']*'|\"[^\"]*\"|{NUMBER}(?![\w.])|\*\*|[<>=!]=|&&|%in%"
    r"|[^\s`~+\-*:^(),/|=\[\]\"'%$<>!&;]+|\S"
)

# What Chinese, Japanese and Korean keyboards type for the signs of a formula.
_PLAIN_SIGNS = str.maketrans(
    "～〜＋－−＊／：，、（）｜＝＜＞！＆＾‘’“”＇＂", "~~+--*/:,,()|=<>!&^''\"\"'\""
)
_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\"|‘[^’]*’|“[^”]*”"


def has_full_width_signs(text: object) -> bool:
    return isinstance(text, str) and text != text.translate(_PLAIN_SIGNS)


def narrow_signs(text: str, names: Iterable[str]) -> str:
    """Return the text with plain signs for full-width ones, but in quotes and in `names`."""
    kept = sorted(filter(has_full_width_signs, names), key=len, reverse=True)
    pieces = re.split(f"({'|'.join([_QUOTED, *map(re.escape, kept)])})", text)
    for k, piece in enumerate(pieces):
        if k % 2 == 0:
            pieces[k] = piece.translate(_PLAIN_SIGNS)
        elif piece not in kept:
            mark = piece[0].translate(_PLAIN_SIGNS)
            pieces[k] = mark + piece[1:-1] + mark
    return "".join(pieces)


class Tokens:
    """A cursor over tokens. Errors call the text `what`, and show `example` as a guide."""

    def __init__(self, text: str, what: str, example: str) -> None:
        if len(text) > limits.FORMULA:
            raise InputError(
                f"{what[0].upper()}{what[1:]} has {len(text):,} characters; the limit is "
                f"{limits.FORMULA:,}. Use . for every column."
            )
        self.text, self.what, self.example = text, what, example
        self.tokens, self.at, self.depth = list(_TOKEN.finditer(text)), 0, 0

    def peek(self, ahead: int = 0) -> str:
        """Return the next token, or one further `ahead`, without consuming it; "" at the end."""
        at = self.at + ahead
        return self.tokens[at][0] if at < len(self.tokens) else ""

    def take(self, *options: str) -> str:
        """Consume and return the next token if it is among `options`; otherwise return ""."""
        token = self.peek() if self.peek() in options else ""
        self.at += bool(token)
        return token

    def fault(self, wanted: str) -> InputError:
        """Return the syntax error that says `wanted` was expected at the current token."""
        start = self.tokens[self.at].start() if self.peek() else None
        place = "its end" if start is None else f"character {start + 1}, {quote(self.text[start:])}"
        return InputError(
            f"Cannot read {self.what} at {place}: expected {wanted}. {self.example}, with "
            "`backticks` around names that have spaces or signs."
        )

    def expect(self, token: str, wanted: str = "") -> None:
        """Consume `token`, or raise a syntax error."""
        if not self.take(token):
            raise self.fault(wanted or repr(token))

    def name(self) -> str:
        """Consume a column's name, and return it without its backticks."""
        token = self.peek()
        in_backticks = len(token) > 2 and token[0] == "`"
        is_bare_name = re.match(r"(?![%'\"]).*\w", token) and not re.fullmatch(NUMBER, token)
        if not (in_backticks or is_bare_name):
            raise self.fault("a column's name")
        self.at += 1
        return clean_name(token.strip("`"))

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Count one more level of nesting inside the block, and raise InputError at the limit."""
        self.depth += 1
        if self.depth > limits.NESTING:
            raise self.fault(f"at most {limits.NESTING} nested parentheses")
        yield
        self.depth -= 1
