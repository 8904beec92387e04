"""The tokens of a formula or a condition, read one at a time."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from logitkit import limits
from logitkit.errors import InputError, quote
from logitkit.options.values import clean_name

# A number without a sign, such as 12, 1.5, .5 or 1e-3.
NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TOKEN = re.compile(
    r"`[^`]*`"  # a name in backticks
    r"|'[^']*'|\"[^\"]*\""  # text in quotes
    rf"|{NUMBER}(?![\w.])"  # a number, unless it only starts a name such as 2nd
    r"|\*\*|[<>=!]=|&&|%in%"  # an operator of several characters
    r"|[^\s`~+\-*:^(),/|=\[\]\"'%$<>!&;]+"  # a bare name
    r"|\S"  # any other sign
)

# What Chinese, Japanese and Korean keyboards type for the signs of a formula.
_PLAIN_SIGNS = str.maketrans(
    "～〜＋－−＊／：，、（）｜＝＜＞！＆＾‘’“”＇＂", "~~+--*/:,,()|=<>!&^''\"\"'\""
)
# A name in backticks, or text in straight, curly or full-width quotes.
_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\"|‘[^’]*’|“[^”]*”|＇[^＇]*＇|＂[^＂]*＂"


def has_full_width_signs(text: object) -> bool:
    """Return whether it is text with a full-width sign or a curly quote."""
    return isinstance(text, str) and text != text.translate(_PLAIN_SIGNS)


def narrow_signs(text: str, names: Iterable[str]) -> str:
    """Return the text with plain signs for full-width ones, except inside quotes and `names`."""
    # The longest come first, so that a name is not matched by another that it starts with.
    protected = sorted(filter(has_full_width_signs, names), key=len, reverse=True)
    # The pattern is a group, so the pieces at odd positions are its matches.
    pieces = re.split(f"({'|'.join([_QUOTED, *map(re.escape, protected)])})", text)
    for k, piece in enumerate(pieces):
        if k % 2 == 0:
            pieces[k] = piece.translate(_PLAIN_SIGNS)
        elif piece not in protected:  # it is quoted, and only its quotation marks change
            mark = piece[0].translate(_PLAIN_SIGNS)
            if mark in piece[1:-1]:  # as in ‘O'Brien’, which needs the other kind
                mark = "'" if mark == '"' else '"'
            pieces[k] = mark + piece[1:-1] + mark
    return "".join(pieces)


class Tokens:
    """A cursor over the tokens of a text.

    Attributes:
        text: The whole text.
        what: What errors call the text, such as "the formula".
        example: A sentence that errors show as a guide.
        tokens: The regular expression's match for each token.
        position: The index of the next token.
        depth: The number of levels of nesting that are open.
    """

    def __init__(self, text: str, what: str, example: str) -> None:
        if len(text) > limits.FORMULA:
            raise InputError(
                f"{what[0].upper()}{what[1:]} has {len(text):,} characters; the limit is "
                f"{limits.FORMULA:,}. Use . for every column."
            )
        self.text = text
        self.what = what
        self.example = example
        self.tokens = list(_TOKEN.finditer(text))
        self.position = 0
        self.depth = 0

    def peek(self, ahead: int = 0) -> str:
        """Return the next token, or one further `ahead`, without consuming it; "" at the end."""
        index = self.position + ahead
        return self.tokens[index][0] if index < len(self.tokens) else ""

    def take(self, *options: str) -> str:
        """Consume and return the next token if it is among `options`; otherwise return ""."""
        token = self.peek()
        if not token or token not in options:
            return ""
        self.position += 1
        return token

    def fault(self, wanted: str) -> InputError:
        """Return the syntax error that says `wanted` was expected at the current token."""
        if self.peek():
            start = self.tokens[self.position].start()
            place = f"character {start + 1}, {quote(self.text[start:])}"
        else:
            place = "its end"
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
        # A bare name has a letter, digit or underscore, and is not %in%, quoted text or a number.
        is_bare_name = re.match(r"(?![%'\"]).*\w", token) and not re.fullmatch(NUMBER, token)
        if not (in_backticks or is_bare_name):
            raise self.fault("a column's name")
        self.position += 1
        return clean_name(token.strip("`"))

    @contextmanager
    def nested(self) -> Iterator[None]:
        """Count one more level of nesting inside the block, and raise InputError at the limit."""
        self.depth += 1
        if self.depth > limits.NESTING:
            raise self.fault(f"at most {limits.NESTING} nested parentheses")
        yield
        self.depth -= 1
