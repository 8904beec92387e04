"""Formulas: a small grammar that names columns, and can evaluate nothing."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, islice
from math import comb, isfinite

from msgspec.structs import replace

from logitkit import limits
from logitkit.design.terms import Factor, Term, plain_terms
from logitkit.errors import InputError, counted, quoted
from logitkit.spec.values import clean_name

_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_TOKEN = re.compile(rf"`[^`]*`|{_NUMBER}(?![\w.])|\*\*|[^\s`~+\-*:^(),/|=\[\]\"'%$<>!&;]+|\S")
Terms = dict[frozenset[Factor], Term]  # in order; a:b and b:a are one term


@dataclass(frozen=True)
class Formula:
    """`mentioned` has every name on the right. `categorical` has those inside C(). It is
    `dotted` if it uses every column. `group` has the columns of (1 | …), or if `matched` those of
    strata()."""

    target: str | None
    terms: Sequence[Term]
    intercept: bool
    mentioned: Sequence[str]
    categorical: set[str]
    dotted: bool = True
    group: tuple[str, ...] = ()
    matched: bool = False


def parse(text: str, everything: Sequence[str] = ()) -> Formula:
    """`everything` is what a dot stands for."""
    if not isinstance(text, str):
        raise InputError("The formula must be text, such as 'y ~ a + b'. Give outcomes as y=...")
    if len(text) > limits.FORMULA:
        raise InputError(
            f"The formula has {len(text):,} characters; the limit is {limits.FORMULA:,}. "
            "Use . for every column."
        )
    return _Parser(text, everything).formula()


def monomial_count(columns: int, degree: int) -> int:
    return comb(columns + degree, degree) - 1


def with_monomials(terms: Sequence[Term], names: list[str], degree: int) -> list[Term]:
    """Add every product of the named columns up to a total degree, the lower degrees first."""
    if (count := monomial_count(len(names), degree)) > limits.MONOMIALS:
        raise InputError(
            f"Degree {degree} in {counted(len(names), 'column')} gives {count:,} terms; the limit "
            f"is {limits.MONOMIALS:,}. Lower the degree, or name fewer columns in a formula."
        )
    added = (
        tuple(Factor(name, power=power) for name, power in Counter(chosen).items())
        for total in range(2, degree + 1)
        for chosen in combinations_with_replacement(names, total)
    )
    return list(_distinct([*terms, *added]).values())


def _distinct(terms: Iterable[Term]) -> Terms:
    result: Terms = {}
    for term in terms:
        result.setdefault(frozenset(term), term)
        if len(result) > limits.FORMULA_TERMS:
            raise InputError(
                f"The formula expands to more than the limit of {limits.FORMULA_TERMS:,} terms. "
                "Cross fewer columns."
            )
    return result


def _multiplied(factors: Iterable[Factor]) -> Term:
    powers: Counter[Factor] = Counter()
    for factor in factors:
        powers[replace(factor, power=1)] += factor.power
    if max(powers.values()) > limits.POWER:
        raise InputError(f"The formula has a power above the limit of {limits.POWER}.")
    for factor, power in powers.items():
        if factor.knots and power > 1:
            raise InputError(
                f"A spline has no powers, so {factor.label}^{power} cannot be fitted. For a more "
                "supple curve, give it more knots."
            )
    return tuple(replace(factor, power=power) for factor, power in powers.items())


def _crossed(left: Terms, right: Terms) -> Terms:
    """As in R, a:a is a."""
    return _distinct(
        _multiplied(dict.fromkeys(a + b)) for a in left.values() for b in right.values()
    )


class _Parser:
    """Recursive descent: a sum of products of interactions of powers of atoms."""

    def __init__(self, text: str, everything: Sequence[str]) -> None:
        self.text, self.everything = text, everything
        self.tokens = list(_TOKEN.finditer(text))
        self.at, self.depth, self.intercept = 0, 0, True
        self.mentioned: list[str] = []
        self.categorical: set[str] = set()
        self.group: tuple[str, ...] = ()
        self.matched = False

    def peek(self, ahead: int = 0) -> str:
        at = self.at + ahead
        return self.tokens[at][0] if at < len(self.tokens) else ""

    def take(self, *options: str) -> str:
        token = self.peek() if self.peek() in options else ""
        self.at += bool(token)
        return token

    def fault(self, wanted: str) -> InputError:
        start = self.tokens[self.at].start() if self.peek() else None
        place = (
            "its end" if start is None else f"character {start + 1}, {quoted(self.text[start:])}"
        )
        return InputError(
            f"Cannot read the formula at {place}: expected {wanted}. A formula looks like "
            "'y ~ a + C(b) + a:b', with `backticks` around names that have spaces or signs."
        )

    def expect(self, token: str, wanted: str = "") -> None:
        if not self.take(token):
            raise self.fault(wanted or repr(token))

    def name(self) -> str:
        token = self.peek()
        ticked = len(token) > 2 and token[0] == "`"
        if not ticked and (not re.search(r"\w", token) or re.fullmatch(_NUMBER, token)):
            raise self.fault("a column's name")
        self.at += 1
        self.mentioned.append(clean_name(token.strip("`")))
        return self.mentioned[-1]

    def whole(self, low: int, high: int, what: str) -> int:
        if not (re.fullmatch("[0-9]{1,9}", self.peek()) and low <= int(self.peek()) <= high):
            raise self.fault(f"{what} from {low} to {high}")
        return int(self.take(self.peek()))

    def formula(self) -> Formula:
        target = None if self.peek() == "~" else self.name()
        if self.peek() in ("+", "/", "|", ",", "(") and "~" in self.text:
            raise InputError(
                "The left side of a formula is one column. If the rows hold counts, name the "
                "events there or with --target, and the column of totals with --trials."
            )
        self.mentioned.clear()
        self.expect("~", "'~' after the target")
        terms = list(self.sum().values())
        if self.peek():
            raise self.fault("+, -, * or :")
        dotted = any(token[0] == "." for token in self.tokens)
        sides = (target, terms, self.intercept, self.mentioned, self.categorical)
        return Formula(*sides, dotted, self.group, self.matched)

    def sum(self) -> Terms:
        terms: Terms = {}
        sign = self.take("+", "-") or "+"
        while sign:
            if self.at_grouping() and sign == "+" and not self.depth:
                self.grouping()
            elif constant := self.take("0", "1"):
                self.intercept = (constant == "1") == (sign == "+")
            else:
                for factors, term in self.product().items():
                    terms.setdefault(factors, term) if sign == "+" else terms.pop(factors, None)
            sign = self.take("+", "-")
        return terms

    def at_grouping(self) -> bool:
        """Whether strata( comes next, or parentheses that hold a bar."""
        if self.peek() != "(":
            return (self.peek(), self.peek(1)) == ("strata", "(")
        depth = 0
        for token in islice(self.tokens, self.at, None):
            depth += (token[0] == "(") - (token[0] == ")")
            if not depth or (depth == 1 and token[0] == "|"):
                break
        return token[0] == "|"

    def grouping(self) -> None:
        second = InputError(
            "A model has one grouping: a second one, nested or crossed, cannot be fitted. Keep the "
            "inner one, and give the outer one as --cluster, or as a term C(…) if it has few "
            "levels."
        )
        if self.group:
            raise second
        self.matched = bool(self.take("strata"))
        self.expect("(")
        if not (self.matched or (self.take("1") and self.take("|"))):
            raise InputError(
                "Random slopes cannot be fitted, only a random intercept: (1 | group). For errors "
                "that allow for slopes that vary, add --cluster with the same column."
            )
        while not self.group or self.take("," if self.matched else ":"):
            self.name()
            self.group += (self.mentioned.pop(),)
        if self.peek() == "/":
            raise second
        self.expect(")")

    def product(self) -> Terms:
        terms = self.interaction()
        while self.take("*"):
            right = self.interaction()
            terms = _distinct([*terms.values(), *right.values(), *_crossed(terms, right).values()])
        return terms

    def interaction(self) -> Terms:
        terms = self.power()
        while self.take(":"):
            terms = _crossed(terms, self.power())
        return terms

    def power(self) -> Terms:
        """A power of one term is arithmetic. A power of a sum is its interactions, as in R."""
        base = terms = self.atom()
        power = self.exponent()
        if len(base) == 1:
            return _distinct([_multiplied(next(iter(base.values())) * power)])
        for _ in range(power - 1):
            terms = _distinct([*terms.values(), *_crossed(terms, base).values()])
        return terms

    def exponent(self) -> int:
        return self.whole(1, limits.POWER, "a whole power") if self.take("^", "**") else 1

    def atom(self) -> Terms:
        if self.at_grouping():
            raise InputError("strata() and (1 | …) stand by themselves in a formula, after a +.")
        if self.take("."):
            return {frozenset(term): term for term in plain_terms(self.everything)}
        if self.take("("):
            self.depth += 1
            if self.depth > limits.NESTING:
                raise self.fault(f"at most {limits.NESTING} nested parentheses")
            terms = self.sum()
            self.depth -= 1
        elif self.peek(1) == "(" and self.take("I"):
            self.expect("(")
            factors = [self.factor()] * self.exponent()
            while self.take("*"):
                factors += [self.factor()] * self.exponent()
            self.expect(")", "')', as I() holds only powers and products")
            return _distinct([_multiplied(factors)])
        else:
            return _distinct([(self.factor(),)])
        self.expect(")")
        return terms

    def factor(self) -> Factor:
        if self.peek(1) != "(":
            return Factor(self.name())
        function = self.take("C", "log", "spline")
        if not function:
            raise self.fault("one of the functions C, I, log and spline")
        self.expect("(")
        factor = Factor(self.name())
        if function == "C":
            self.categorical.add(factor.variable)
        elif function == "spline":
            count = self.whole(3, limits.KNOTS, "a number of knots") if self.take(",") else 4
            factor = replace(factor, kind="spline", knots=(0.0,) * count)  # placed when learned
        else:
            sign = self.take("+", "-")
            if sign and not (re.fullmatch(_NUMBER, self.peek()) and isfinite(float(self.peek()))):
                raise self.fault("a number")
            shift = float(sign + self.take(self.peek())) if sign else 0.0
            factor = replace(factor, kind="log", shift=shift)
        self.expect(")", "')'; to choose a level, use --reference" if function == "C" else "")
        return factor
