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

_WITH_INTERVAL = 120  # parameters, whose covariance then takes 300 kB


class _Steps(Language):
    """A node's value is its place in `steps`, each an operation on earlier ones."""

    def __init__(self, equation: Equation) -> None:
        super().__init__(equation)
        self.steps: dict[tuple[Any, ...], int] = {}
        self.places = {name: k for k, name in enumerate(equation.needed)}

    def operation(self, name: str, *operands: Any) -> int:
        return self.steps.setdefault((name, *operands), len(self.steps))

    def constant(self, value: float) -> Node:
        return Node(self, self.operation("Constant", _write_number(value)))

    def raw(self, variable: Number | Category) -> Node:
        """Return a number, or the code of a level."""
        return Node(self, self.operation("Input", self.places[variable.name]))

    def read(self, variable: Number | Category) -> Node:
        return self.raw(variable) if isinstance(variable, Category) else super().read(variable)

    def is_gap(self, x: Node) -> Node:
        return self.apply("IsNaN", x)

    def by_level(self, category: Category, values: Sequence[float]) -> Node:
        return self.by_text(category, dict(enumerate(values)))

    def by_text(self, category: Category, values: dict[int, float]) -> Node:
        return self.by_number(self.raw(category), {float(k): v for k, v in values.items()}, np.nan)

    def by_number(self, x: Node, values: dict[float, float], otherwise: float) -> Node:
        table = tuple(values), tuple(map(_write_number, values.values())), _write_number(otherwise)
        return Node(self, self.operation("Lookup", x.value, *table))


def _write_number(value: float) -> float | None:
    return float(value) if isfinite(value) else None


def describe_calculator(equation: Equation, results: Results) -> dict[str, Any]:
    """Return the inputs, the steps to each term's columns and to the probabilities, and the
    coefficients with the root of their covariance."""
    equation.require("calculator")
    design, predictors = equation.design, len(equation.coefficients)
    if (
        len(design.variables) > limits.CALCULATOR_INPUTS
        or design.width * predictors > limits.CALCULATOR
    ):
        raise InputError(
            f"A calculator takes at most {limits.CALCULATOR_INPUTS} variables and "
            f"{limits.CALCULATOR:,} estimates. Score this model with predict, or export it to SQL."
        )
    language, labels = _Steps(equation), results.labels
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
    shares = algebra.express_probabilities(equation, z, link).values()
    return {
        "inputs": [_describe_input(name, equation, labels) for name in equation.needed],
        "steps": list(language.steps),
        "terms": terms,
        "offset": offset,
        "support": support,
        "coefficients": equation.coefficients.tolist(),
        "link": list(link.steps),
        "shares": [node.value for node in shares],
        "classes": equation.classes,
        "spread": [
            row
            for grouping in equation.groupings
            for row in (grouping.build_factor(equation.sds).T @ grouping.loadings).tolist()
        ],
        "interval": _describe_interval(equation, results),
    }


def _name_factor(factor: Factor, variable: Variable, labels: dict[str, str]) -> str:
    name = labels.get(factor.subject, factor.subject)
    if factor.is_power and isinstance(variable, Number) and variable.origin:
        name = f"({name} {'−' if variable.origin > 0 else '+'} {abs(variable.origin):.5g})"
    elif not (factor.has_levels or factor.is_power):
        return factor.label
    return name if factor.power == 1 else f"{name}^{factor.power}"


def _express_factors(term: Term, equation: Equation, language: _Steps) -> list[dict[str, Any]]:
    variables, factors = equation.design.variables, list[dict[str, Any]]()
    for factor in term:
        own: dict[str, Any] = {}
        if factor.has_levels:
            levels = factor.levels(variables[factor.variable])
            code = language.by_code(factor, variables, range(len(levels)))
            own = {"code": code.value, "levels": levels, "skip": factor.skip}
        if not factor.coded:
            own["columns"] = [node.value for node in factor.columns(variables, language)]
        factors.append(own)
    return factors


def _describe_input(name: str, equation: Equation, labels: dict[str, str]) -> dict[str, Any]:
    variable, label = equation.inputs.get(name), labels.get(name, name)
    if isinstance(variable, Category):
        return {"label": label, "levels": variable.levels, "value": int(np.argmax(variable.counts))}
    if variable is None:  # a column that only an offset is computed from
        return {"label": label, "value": 1}
    optional = variable.fill is not None or name in find_missing_bins(equation.design)
    if variable.binary and not optional:
        return {"label": label, "levels": ["0", "1"], "value": round(variable.mean)}
    span, is_date = variable.high - variable.low, variable.type.kind == "date"
    decimals = 0 if is_date else 2 - floor(log10(span or 1))
    if not (variable.low % 1 or variable.high % 1) and span >= 3:
        decimals = min(decimals, 0)
    decimals -= not is_date and decimals > 0 and span / 10 ** floor(log10(span or 1)) > 5
    return {
        "label": label,
        "value": float(np.clip(round(variable.mean, decimals), variable.low, variable.high)),
        "low": variable.low,
        "high": variable.high,
        "decimals": decimals,
        "date": is_date,
        "optional": optional,
    }


def _describe_interval(equation: Equation, results: Results) -> dict[str, Any] | None:
    """Return what `predict --interval` works from, or None where that is refused."""
    is_special = equation.sampling.group or equation.nominal
    if equation.root is None or is_special or np.isnan(results.coefficients.se).any():
        return None
    if (root := equation.flat_root).shape[1] > _WITH_INTERVAL:
        return None
    response = equation.response
    return {
        "root": np.linalg.qr(root).R.tolist(),
        "quantile": find_critical_value(results.level, results.uncertainty.df),
        "level": f"{100 * results.level:g}%",
        "cuts": response.cuts.tolist() if isinstance(response, CumulativeLogit) else None,
    }
