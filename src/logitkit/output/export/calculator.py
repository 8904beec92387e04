"""The model as plain data for the calculator page, whose script only evaluates a list of steps."""

from collections.abc import Sequence
from math import floor, isfinite, log10
from typing import Any

import numpy as np

from logitkit import limits
from logitkit.engine.covariance.distributions import find_critical_value
from logitkit.engine.responses.response import CumulativeLogit
from logitkit.errors import InputError
from logitkit.model.checks import find_missing_bins
from logitkit.model.equation import Equation
from logitkit.model.formula.terms import Factor, Term
from logitkit.model.formula.variables import Category, Number, Variable
from logitkit.model.results import Results
from logitkit.output.export import algebra
from logitkit.output.export.algebra import Language, Node

# A model with more parameters than this gets no interval. Their covariance takes 300 kB.
_MOST_INTERVAL_PARAMETERS = 120
# A number whose range has whole ends, at least this far apart, is entered in whole numbers.
_LEAST_WHOLE_SPAN = 3


class _Steps(Language):
    """Records arithmetic as a list of steps, each an operation on the results of earlier ones.

    Attributes:
        steps: The index of each step, by its operation and operands, so that none is repeated. A
            node's value is that index.
        input_indices: The index of each of the calculator's inputs, by its column's name.
    """

    def __init__(self, equation: Equation) -> None:
        super().__init__(equation)
        self.steps: dict[tuple[Any, ...], int] = {}
        self.input_indices = {name: k for k, name in enumerate(equation.needed)}

    def operation(self, name: str, *operands: Any) -> int:
        return self.steps.setdefault((name, *operands), len(self.steps))

    def constant(self, value: float) -> Node:
        return Node(self, self.operation("Constant", _write_number(value)))

    def raw(self, variable: Number | Category) -> Node:
        """Return a number, or the code of a level."""
        return Node(self, self.operation("Input", self.input_indices[variable.name]))

    def read(self, variable: Number | Category) -> Node:
        return self.raw(variable) if isinstance(variable, Category) else super().read(variable)

    def is_gap(self, x: Node) -> Node:
        return self.apply("IsNaN", x)

    def by_level(self, category: Category, values: Sequence[float]) -> Node:
        return self.by_text(category, dict(enumerate(values)))

    def by_text(self, category: Category, values: dict[int, float]) -> Node:
        return self.by_number(self.raw(category), {float(k): v for k, v in values.items()}, np.nan)

    def by_number(self, x: Node, values: dict[float, float], otherwise: float) -> Node:
        keys = tuple(values)
        results = tuple(map(_write_number, values.values()))
        step = self.operation("Lookup", x.value, keys, results, _write_number(otherwise))
        return Node(self, step)


def _write_number(value: float) -> float | None:
    """Return a number for JSON, which has no NaN or infinity."""
    return float(value) if isfinite(value) else None


def describe_calculator(equation: Equation, results: Results) -> dict[str, Any]:
    """Return the model as the data that the calculator's script reads.

    Its keys are:
        inputs: How to draw the control for each column that a row needs.
        steps: The arithmetic on the inputs. `terms`, `offset` and `support` index these.
        terms: Each term's name, its first column in the design, and its factors.
        offset: The step that gives the offset, or None.
        support: The step, if any, that is missing for an inestimable combination of levels.
        coefficients: Shape (predictors, columns).
        link: The arithmetic from the linear predictors to the probabilities.
        shares: The step of `link` that gives each probability that is shown.
        classes: The classes' names.
        spread: A matrix S, shape (effects, columns), for which ‖S x‖ is the standard deviation of
            the random effects in a row x. It is empty unless the model is mixed.
        interval: What the confidence interval is computed from, or None.
    """
    equation.require("calculator")
    design = equation.design
    predictors = len(equation.coefficients)
    if (
        len(design.variables) > limits.CALCULATOR_INPUTS
        or design.width * predictors > limits.CALCULATOR
    ):
        raise InputError(
            f"A calculator takes at most {limits.CALCULATOR_INPUTS} variables and "
            f"{limits.CALCULATOR:,} estimates. Score this model with predict, or export it to SQL."
        )
    language = _Steps(equation)
    labels = results.labels
    terms = [
        {
            "name": " × ".join(_name_factor(f, design.variables[f.variable], labels) for f in term),
            "start": start,
            "factors": _express_factors(term, equation, language),
        }
        for term, start in zip(design.terms, design.starts, strict=False)
    ]
    offset = language.number(design.offset).value if design.offset else None
    support = [node.value for node in algebra.express_support(design, language)]
    link = _Steps(equation)
    z = [Node(link, link.operation("Input", k)) for k in range(predictors)]
    probabilities = algebra.express_probabilities(equation, z, link).values()
    return {
        "inputs": [_describe_input(name, equation, labels) for name in equation.needed],
        "steps": list(language.steps),
        "terms": terms,
        "offset": offset,
        "support": support,
        "coefficients": equation.coefficients.tolist(),
        "link": list(link.steps),
        "shares": [node.value for node in probabilities],
        "classes": equation.classes,
        "spread": [
            row
            for grouping in equation.groupings
            for row in (grouping.build_factor(equation.sds).T @ grouping.loadings).tolist()
        ],
        "interval": _describe_interval(equation, results),
    }


def _name_factor(factor: Factor, variable: Variable, labels: dict[str, str]) -> str:
    """Return a factor's name as it is shown, such as "site", "log(dose)" or "(age − 50)^2"."""
    if not (factor.has_levels or factor.is_power):
        return factor.label
    name = labels.get(factor.subject, factor.subject)
    if factor.is_power and isinstance(variable, Number) and variable.origin:
        sign = "−" if variable.origin > 0 else "+"
        name = f"({name} {sign} {abs(variable.origin):.5g})"
    return name if factor.power == 1 else f"{name}^{factor.power}"


def _express_factors(term: Term, equation: Equation, language: _Steps) -> list[dict[str, Any]]:
    """Return the steps from which the script builds each of a term's factors.

    A factor with levels has the step of its level's `code`, the `levels`, and the number of them to
    `skip` before the first that has a column. One that is not coded by indicators has the step of
    each of its `columns`.
    """
    variables = equation.design.variables
    descriptions = []
    for factor in term:
        description: dict[str, Any] = {}
        if factor.has_levels:
            levels = factor.levels(variables[factor.variable])
            code = language.by_code(factor, variables, range(len(levels)))
            description = {"code": code.value, "levels": levels, "skip": factor.skip}
        if not factor.coded:
            description["columns"] = [node.value for node in factor.columns(variables, language)]
        descriptions.append(description)
    return descriptions


def _describe_input(name: str, equation: Equation, labels: dict[str, str]) -> dict[str, Any]:
    """Return an input's control. Its first `value` is the commonest level, or the rounded mean."""
    variable = equation.inputs.get(name)
    label = labels.get(name, name)
    if isinstance(variable, Category):
        return {"label": label, "levels": variable.levels, "value": int(np.argmax(variable.counts))}
    if variable is None:  # a column that only an offset is computed from
        return {"label": label, "value": 1}
    is_optional = variable.fill is not None or name in find_missing_bins(equation.design)
    if variable.binary and not is_optional:
        return {"label": label, "levels": ["0", "1"], "value": round(variable.mean)}
    is_date = variable.type.kind == "date"
    decimals = 0 if is_date else _choose_decimals(variable.low, variable.high)
    return {
        "label": label,
        "value": float(np.clip(round(variable.mean, decimals), variable.low, variable.high)),
        "low": variable.low,
        "high": variable.high,
        "decimals": decimals,
        "date": is_date,
        "optional": is_optional,
    }


def _choose_decimals(low: float, high: float) -> int:
    """Return the decimal places of a control's step. A negative count means tens, hundreds and on.

    They normally show three significant digits of the range: 0 to 2.5 gets 2, and 0 to 2,500 gets
    −1. A range with whole ends gets no fraction, and one such as 0 to 7.5 gets one place fewer.
    """
    span = high - low
    exponent = floor(log10(span or 1))
    decimals = 2 - exponent
    has_whole_ends = not (low % 1 or high % 1)
    if has_whole_ends and span >= _LEAST_WHOLE_SPAN:
        decimals = min(decimals, 0)
    if decimals > 0 and span / 10**exponent > 5:  # there would be over 500 steps
        decimals -= 1
    return decimals


def _describe_interval(equation: Equation, results: Results) -> dict[str, Any] | None:
    """Return what the interval of `predict --interval` is computed from, or None for none."""
    is_unsupported = equation.sampling.group or equation.nominal
    if equation.root is None or is_unsupported or np.isnan(results.coefficients.se).any():
        return None
    root = equation.flat_root
    if root.shape[1] > _MOST_INTERVAL_PARAMETERS:
        return None
    response = equation.response
    return {
        # The root may have many rows. Its triangular factor gives the same covariance, RᵀR.
        "root": np.linalg.qr(root).R.tolist(),
        "quantile": find_critical_value(results.level, results.uncertainty.df),
        "level": f"{100 * results.level:g}%",
        "cuts": response.cuts.tolist() if isinstance(response, CumulativeLogit) else None,
    }
