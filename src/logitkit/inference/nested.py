"""The test of one fit against a larger one."""

from statistics import fmean

import numpy as np

from logitkit.errors import InputError, format_list
from logitkit.inference.hypotheses import compute_boundary_p, make_nested_test
from logitkit.messages import option
from logitkit.model.equation import Equation
from logitkit.model.estimates import Test
from logitkit.model.formula.nesting import is_nested
from logitkit.model.formula.variables import Number
from logitkit.model.results import Results

Fitted = tuple[Equation, Results]


def compare(first: Fitted, second: Fitted) -> Test:
    """Return the likelihood-ratio test of two nested fits, given in either order."""
    smaller, larger = sorted([first, second], key=lambda fit: _count_slopes(*fit) + len(fit[0].sds))
    _check_comparable(smaller, larger)
    (small, fewer), (large, more) = smaller, larger
    count = _count_slopes(large, more) - _count_slopes(small, fewer)
    inner, outer = _list_random_parameters(small), _list_random_parameters(large)
    if not (
        (count or outer - inner)
        and inner <= outer
        and {*small.nominal} <= {*large.nominal}
        and is_nested(small.design, fewer.coefficients.terms, large.design)
    ):
        raise InputError(
            "Neither model is a special case of the other with fewer estimates, so no "
            f"likelihood-ratio test applies. Compare their AIC or {option('cv')} log-loss."
        )
    assert more.loglik is not None and fewer.loglik is not None
    added = [term for term in more.coefficients.terms if term not in fewer.coefficients.terms]
    statistic = max(2 * (more.loglik - fewer.loglik), 0)
    if outer - inner:
        return _test_random_effects(more, added, outer - inner, count, statistic)
    name = format_list(added) if len(added) * len(large.compared) == count else "the larger model"
    inflation = fmean(
        [more.uncertainty.term_inflation.get(term, more.uncertainty.inflation) for term in added]
        or [1]
    )
    return make_nested_test(name, count, statistic, inflation, _find_df(more, added), False)


def _check_comparable(smaller: Fitted, larger: Fitted) -> None:
    """Refuse two fits whose likelihoods cannot be compared."""
    (small, fewer), (large, more) = smaller, larger
    for results in (fewer, more):
        is_plain = (
            results.method == "mle" and results.uncertainty.errors == "model" and results.converged
        )
        if not is_plain or results.uncertainty.imputations or results.restrictions.signs:
            raise InputError(
                "A likelihood-ratio test needs two plain maximum-likelihood fits: no penalty, "
                f"Firth, robust standard errors, imputation, {option('sign')} or "
                f"{option('covariance', False)}. Use {option('tests', True)} on the larger model, "
                "or name labelled rows after the two models to compare their AUCs."
            )
    kinds = {
        (e.ordinal or e.response_name, e.sampling.matched and e.sampling.group)
        for e in (small, large)
    }
    if len(kinds) > 1:
        raise InputError(
            "The two fits differ in their family or matched sets, so no likelihood-ratio test "
            "applies."
        )
    if not share_rows(smaller, larger):
        raise InputError(
            f"The two fits are not of the same target and rows ({fewer.rows.used:,} and "
            f"{more.rows.used:,} used), with the same weights, offset and columns. If missing "
            f"values are the cause, drop those rows first, or use {option('tests', True)}."
        )


def _find_df(larger: Results, added: list[str]) -> float | None:
    """Return the denominator degrees of freedom of the added terms, which is the least of theirs.
    None if the larger fit uses the normal distribution."""
    table = larger.coefficients
    df = table.df[:, np.isin(table.terms, added)]
    return float(np.nanmin(df)) if np.isfinite(df).any() else None


def _test_random_effects(
    larger: Results, added: list[str], random: set[tuple[str, ...]], slopes: int, statistic: float
) -> Test:
    """Return the test of some variances and covariances, together with `slopes` coefficients."""
    if larger.uncertainty.inflation > 1 and larger.uncertainty.is_overdispersed:
        raise InputError(
            "The larger model's counts are overdispersed within their groups, which a test would "
            "mistake for variation between the groups. Number the rows in a column, and add "
            "(1 | COLUMN) to both models."
        )
    count = slopes + len(random)
    variances = sorted({f"{b} by {grouping}" for grouping, a, b in random if a == b})
    name = format_list([*added, *variances] or ["the correlations"])
    if not variances:
        return make_nested_test(name, count, statistic, 1, None, False)
    p = compute_boundary_p(statistic, count)
    return Test(name, count, statistic, p, "likelihood ratio, on the boundary")


def _count_slopes(equation: Equation, results: Results) -> int:
    """Return the count of the coefficients, where those that the cuts share count once."""
    table = results.coefficients
    if not equation.nominal:
        return table.estimate.size
    return len(table.terms) + (len(table.estimate) - 1) * len(
        equation.nominal_terms & {*table.terms}
    )


def _list_random_parameters(equation: Equation) -> set[tuple[str, ...]]:
    """Return a grouping's name and two of its effects', for each variance and covariance."""
    return {
        (grouping.name, *sorted([grouping.effects[i], grouping.effects[j]]))
        for grouping in equation.groupings
        for free in [np.abs(grouping.units).sum(axis=0)]
        for i, j in np.argwhere(free @ free.T)
    }


def share_rows(first: Fitted, second: Fitted) -> bool:
    """Return whether two fits are of the same rows, wherever those stood in their tables.

    A model holds no rows, so this compares what both know of them: the classes' counts, each shared
    category's counts by class, and each shared number's range and mean.
    """
    (one, one_results), (other, other_results) = first, second
    numbers = [n.name for n in one.design.numbers if isinstance(other.inputs.get(n.name), Number)]
    categories = [
        name
        for name, counts in one_results.sample.counts.items()
        if np.shape(counts) == np.shape(other_results.sample.counts.get(name, ()))
    ]

    def describe(equation: Equation, results: Results) -> tuple[object, list[float]]:
        target = equation.outcome.target
        figures = [*sorted(target.counts), results.rows.weight]
        offset = equation.design.offset or Number("", 0, 0, 0)
        for number in [*map(equation.inputs.get, numbers), offset]:
            assert isinstance(number, Number)
            figures += [number.low, number.high, number.mean]
        for name in categories:  # sorted, as the reference levels may differ
            figures += sorted(np.ravel(results.sample.counts[name]))
        classes = target.levels if equation.ordinal else sorted(target.levels)
        return (target.name, classes, results.rows.used), figures

    (exact, figures), (other_exact, other_figures) = describe(*first), describe(*second)
    return exact == other_exact and np.allclose(figures, other_figures, rtol=1e-9, atol=1e-12)
