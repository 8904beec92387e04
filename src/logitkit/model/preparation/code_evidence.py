"""The evidence that a number is a code for a missing value, such as 999 or −1.

There is one rule. A value is suspect if it is *conventional*, and recurs beyond an *empty gap* at
one end of its column. The outcome then decides. The value is a code if its rows are plainly off the
trend of the others, and is real if they plainly follow it. Where the outcome cannot tell, a value
such as 99 or −9 is taken as a code. One such as 7 or −1 is taken as real, unless it stands beside a
yes-or-no answer or is negative in a column that stays far above 0.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from math import log
from typing import Literal, NamedTuple

import numpy as np

from logitkit.engine.linalg import Array
from logitkit.engine.optimize.batched import fit_batch

# The greatest number of digits in a code, before any decimals.
_MAX_DIGITS = 10


def _repeat(digit: int, shortest: int) -> set[float]:
    """Return the runs of a digit, with up to two decimals: 99, 99.9, 999 and so on."""
    wholes = (str(digit) * length for length in range(shortest, _MAX_DIGITS + 1))
    return {float(f"{whole}.{str(digit) * decimals}") for whole in wholes for decimals in range(3)}


# 99, 999 and so on, with −9, −99 and so on.
_NINES = _repeat(9, shortest=2) | {-nines for nines in _repeat(9, shortest=1)}
# 95 to 98, 995 to 998 and so on.
_UNDER_NINES = {10.0**length - less for length in range(2, _MAX_DIGITS + 1) for less in range(2, 6)}
# Those, with 66, 77, 88, 666 and so on.
_OTHER_RUNS = _UNDER_NINES.union(*(_repeat(digit, shortest=2) for digit in (6, 7, 8)))
# The special values of credit bureaus, such as −9 for "no record".
BUREAU_CODES = frozenset({-9.0, -8.0, -7.0, -6.0})
# The values that are seldom real where they stand apart from the rest.
UNMISTAKABLE = frozenset(_NINES | _OTHER_RUNS | {-code for code in _OTHER_RUNS} | BUREAU_CODES)
# The values that are used as codes, but are often real even where they stand apart.
_SINGLE_DIGITS = frozenset({7.0, 8.0, 9.0, -1.0, -2.0, -3.0, -4.0, -5.0})
# Every value that is suspected without a label to say so.
CONVENTIONAL = UNMISTAKABLE | _SINGLE_DIGITS

# The number of distinct values at each end of a column whose spacing shows what a gap is.
_OUTERMOST = 5
# An empty gap is taken to be no accident if its probability is below this.
_CHANCE_OF_A_GAP = 1 / 200
# A gain in log-likelihood that is beyond doubt: half of χ² on one degree of freedom at p = 0.001.
_PLAIN_GAIN = 10.83 / 2
# The limit on Newton's steps in fitting a trend.
_NEWTON_STEPS = 60
# If a column's other values are all at least this, no negative number in it is taken as real.
_FAR_FROM_ZERO = 10

Verdict = Literal["off the trend", "on the trend", "unclear"]


class Ends(NamedTuple):
    """The possible codes in a column, and its extreme values. It can be merged across parts.

    Attributes:
        codes: The number of rows at each value that could be a code.
        others: The lowest few and the highest few of its other distinct values, in rising order.
    """

    codes: Counter[float]
    others: list[float]

    @classmethod
    def of(cls, values: Array, labelled: Collection[float] = ()) -> "Ends":
        """Return the ends of a column, in which the `labelled` values could be codes too."""
        distinct, rows = np.unique(values[~np.isnan(values)], return_counts=True)
        return cls.of_counts(distinct, rows, labelled)

    @classmethod
    def of_counts(cls, distinct: Array, rows: Array, labelled: Collection[float] = ()) -> "Ends":
        """Return the ends of a column that has so many `rows` at each of its sorted values."""
        is_code = np.isin(distinct, [*CONVENTIONAL, *labelled])
        codes = dict(zip(distinct[is_code].tolist(), rows[is_code].tolist(), strict=True))
        others = distinct[~is_code]
        return cls(Counter(codes), _keep_outermost([*others[:_OUTERMOST], *others[-_OUTERMOST:]]))

    def merge(self, other: "Ends") -> "Ends":
        return Ends(self.codes + other.codes, _keep_outermost([*self.others, *other.others]))

    def find_suspects(self) -> list[list[float]]:
        """Return, for each end of the column that has any, the codes beyond an empty gap."""
        if not self.others:
            return []
        ends = (self._find_beyond_a_gap(sign) for sign in (-1, 1))
        return [codes for codes in ends if codes]

    def are_codes(self, suspects: list[float], verdict: Verdict) -> bool:
        """Return whether some suspects are codes, given what the outcome says of them."""
        if not self._recur(suspects):
            return False  # the others that stood apart with it have been taken as real
        if verdict != "unclear":
            return verdict == "off the trend"
        if not UNMISTAKABLE.isdisjoint(suspects):
            return True
        is_yes_or_no = len(self.others) == 2 and self.others[1] - self.others[0] == 1
        is_far_from_zero = suspects[0] < 0 and self.others[0] >= _FAR_FROM_ZERO
        return (is_yes_or_no and suspects[0] > 0) or is_far_from_zero

    def _recur(self, codes: list[float]) -> bool:
        """Return whether these codes are in more than one row between them."""
        return sum(self.codes[code] for code in codes) > 1

    def _find_beyond_a_gap(self, sign: int) -> list[float]:
        """Return the largest set of codes at one end that stands apart from the real values.

        `sign` is −1 for the lower end. Values are multiplied by it, so that outwards is always up.
        While the codes beyond the real values do not stand apart, the innermost is taken as real.
        """
        outermost = max(sign * value for value in self.others)
        real = sorted(sign * v for v in {*self.others, *self.codes} if sign * v <= outermost)
        beyond = sorted(sign * code for code in self.codes if sign * code > outermost)
        while beyond:
            codes = [sign * each for each in beyond]
            is_conventional = beyond[0] > 0 and CONVENTIONAL.issuperset(codes)
            if is_conventional and self._stand_apart(codes, real[-_OUTERMOST:], sign):
                return sorted(codes)
            real.append(beyond.pop(0))
        return []

    def _stand_apart(self, codes: list[float], real: list[float], sign: int) -> bool:
        """Return whether chance cannot explain the gap between the real values and these codes.

        `codes` are in their own sign, and `real` has the outermost real values times `sign`. Both
        run outwards.

        A *place* is a step of the real values' widest spacing, from the last of them to the last
        code. A distribution thins out in its tail, so each place in the gap is at least as likely
        as a code is. A row beyond the real values therefore falls on a code with at most the chance
        codes / places, and all such rows do with that chance to the power of their number.
        """
        if len(real) == 1 and not _NINES.issuperset(codes):
            return False  # as in a column of 0 and 88, or of −1 and 1
        spacing = float(np.diff(real).max()) if len(real) > 1 else 1.0
        is_below_positive_values = sign < 0 and real[-1] < 0
        may_have_digit_codes = spacing == 1 or is_below_positive_values
        if UNMISTAKABLE.isdisjoint(codes) and not may_have_digit_codes:
            return False  # as in the doses 1, 3 and 9
        gap = sign * codes[0] - real[-1]
        if gap < 2 * spacing or not self._recur(codes):
            return False  # no place is empty, or the value does not recur
        rows = sum(self.codes[code] for code in codes)
        places = (sign * codes[-1] - real[-1]) / spacing
        return rows * log(len(codes) / places) < log(_CHANCE_OF_A_GAP)


def _keep_outermost(values: Iterable[float]) -> list[float]:
    """Return the lowest few and the highest few of the distinct values, in rising order."""
    ordered = sorted(set(map(float, values)))
    return sorted({*ordered[:_OUTERMOST], *ordered[-_OUTERMOST:]})


def judge_by_trend(values: Array, counts: Array, suspect_counts: Array, suspects: Array) -> Verdict:
    """Return whether the suspects' rows follow the logistic trend of the other rows.

    `values` are the other distinct values and `suspects` the suspect ones. Their counts have shape
    (2, values): the non-events, and then the events.

    One line through all the rows is compared, by log-likelihood, with a line through only the other
    rows. The suspects are off the trend if giving them a rate of their own is plainly better. They
    are on it if the one line is plainly better than giving them the other rows' overall rate, which
    is what values that are missing at random would have.
    """
    others_flat = _fit_constant(counts)
    others_on_line = _fit_line(values, counts)
    if not others_on_line - others_flat > _PLAIN_GAIN:
        return "unclear"  # there is no trend to be on or off
    all_on_line = _fit_line(np.append(values, suspects), np.hstack([counts, suspect_counts]))
    suspects_at_own_rate = _fit_constant(suspect_counts)
    if others_on_line + suspects_at_own_rate - all_on_line > _PLAIN_GAIN:
        return "off the trend"
    class_shares = counts.sum(axis=1) / counts.sum()
    suspects_at_overall_rate = float(suspect_counts.sum(axis=1) @ np.log(class_shares))
    if all_on_line - (others_on_line + suspects_at_overall_rate) > _PLAIN_GAIN:
        return "on the trend"
    return "unclear"


def _fit_constant(counts: Array) -> float:
    """Return the greatest log-likelihood of one probability for all these rows."""
    totals = counts.sum(axis=1)
    totals = totals[totals > 0]
    return float(totals @ np.log(totals / totals.sum()))


def _fit_line(values: Array, counts: Array) -> float:
    """Return the greatest log-likelihood of a line in the log-odds; NaN if it has no maximum."""
    sizes = counts.sum(axis=0)
    centred = values - np.average(values, weights=sizes)
    spread = np.sqrt(np.average(centred**2, weights=sizes)) or 1.0
    x = np.array([np.ones(len(values)), centred / spread])
    (coefficients,) = fit_batch(
        x[None],
        offset=np.zeros(len(values)),
        weights=counts[None],
        start=np.zeros(2),
        iterations=_NEWTON_STEPS,
    )
    log_odds = coefficients @ x
    if np.isnan(log_odds).any():
        return np.nan
    return -float(counts[0] @ np.logaddexp(0, log_odds) + counts[1] @ np.logaddexp(0, -log_odds))
