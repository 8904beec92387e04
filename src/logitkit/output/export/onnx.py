"""An ONNX graph with an input for each of the model's columns."""

import re
from functools import reduce
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from logitkit.errors import InputError, quote
from logitkit.model.equation import Equation
from logitkit.model.formula.variables import UNSEEN, Category, Number
from logitkit.output.export import algebra
from logitkit.output.export.algebra import Language, Node
from logitkit.output.export.spellings import Spellings

_WORDS_PER_PATTERN = 500  # runtimes limit the size of a pattern


class _Graph(Language):
    """An ONNX graph under construction. A node's value is its name, and equal nodes are shared."""

    def __init__(self, equation: Equation) -> None:
        super().__init__(equation)
        self.nodes: list[Any] = []
        self.built: dict[object, str] = {}
        self.prefix = "_"
        while any(name.startswith(self.prefix) for name in self.sources.values()):
            self.prefix += "_"

    def _add_node(self, key: object, operator: str, inputs: Any = (), **attributes: Any) -> str:
        """Return the name of the node with this key, adding it to the graph if it is new."""
        if key not in self.built:
            self.built[key] = f"{self.prefix}{len(self.built)}"
            self.nodes.append(helper.make_node(operator, inputs, [self.built[key]], **attributes))
        return self.built[key]

    def _add_constant(self, values: Any) -> str:
        """Return the name of a constant tensor."""
        array = np.array(values)
        return self._add_node(
            (array.dtype, array.shape, array.tobytes()),
            "Constant",
            value=numpy_helper.from_array(array),
        )

    def constant(self, value: float) -> Node:
        """Return a scalar constant."""
        return Node(self, self._add_constant(float(value)))

    def operation(self, name: str, *operands: Any) -> Any:
        """Return the name of the node that applies an ONNX operator to the named operands."""
        return self._add_node((name, *operands), name, operands)

    def raw(self, variable: Number | Category) -> Node:
        """Return the graph's input for a variable."""
        return Node(self, self.sources[variable.name])

    def is_gap(self, x: Node) -> Node:
        """Return whether each value is NaN."""
        return self.apply("IsNaN", x)

    def by_text(self, category: Category, values: dict[int, float]) -> Node:
        """Return the entry of `values` for each row's label.

        A graph cannot normalise text. So what may be a known label in a new spelling gets NaN,
        where it would otherwise be pooled with the unseen labels.
        """
        spellings, source = Spellings.of(category), self.sources[category.name]
        codes = {w: code for w, code in (spellings.lowered | spellings.tidied).items() if code < 0}
        codes |= spellings.written
        index = self._add_node(
            ("index", category.name),
            "LabelEncoder",
            [source],
            domain="ai.onnx.ml",
            keys_strings=list(codes),
            values_int64s=[code - UNSEEN for code in codes.values()],
            default_int64=0,
        )
        found = self.operation(
            "Gather", self._add_constant([values[k] for k in sorted(values)]), index
        )
        if category.other is None:
            return Node(self, found)
        tests = (
            self._add_node((source, pattern), "RegexFullMatch", [source], pattern=pattern)
            for pattern in _write_patterns(spellings)
        )
        respelled = reduce(lambda one, other: self.operation("Or", one, other), tests)
        doubtful = self.operation(
            "And", respelled, self.operation("Equal", index, self._add_constant(0))
        )
        return self.apply("Where", Node(self, doubtful), np.nan, Node(self, found))

    def by_number(self, x: Node, values: dict[float, float], otherwise: float) -> Node:
        """Return the entry of `values` for each x, or `otherwise`.

        It uses binary search, as this opset's LabelEncoder would round the keys to float32.
        """
        values = values or {0.0: otherwise}
        keys, index = sorted(values), self._add_constant(0)
        padded = self._add_constant(keys + [np.inf] * len(keys))
        for step in reversed([2**k for k in range(max((len(keys) - 1).bit_length(), 1))]):
            trial = self.operation("Add", index, self._add_constant(step))
            past = self.operation(
                "GreaterOrEqual", x.value, self.operation("Gather", padded, trial)
            )
            index = self.operation("Where", past, trial, index)
        nearest = self.operation(
            "Gather", self._add_constant([values[k] for k in keys] + [otherwise] * len(keys)), index
        )
        equal = self.operation("Equal", x.value, self.operation("Gather", padded, index))
        return self.apply("Where", Node(self, equal), Node(self, nearest), otherwise)


def _write_patterns(spellings: Spellings) -> list[str]:
    """Return regular expressions, one of which matches any respelling of a known label."""

    def escape(word: str) -> str:
        return " +".join(re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", part) for part in word.split(" "))

    words = [*map(escape, spellings.tidied), *(f"(?i:{escape(w)})" for w in spellings.lowered)]
    batches = (
        words[start : start + _WORDS_PER_PATTERN]
        for start in range(0, len(words), _WORDS_PER_PATTERN)
    )
    unusual_character = f"(?s).*[^{spellings.find_sure_characters()}].*"
    return [unusual_character, *(f" *(?:{'|'.join(batch)}) *" for batch in batches)]


def to_onnx(equation: Equation) -> bytes:
    """Return a serialised ONNX model, from the raw columns to each class's probability."""
    outputs = equation.class_columns("probability")
    if not equation.needed:
        raise InputError("A model with only an intercept has no inputs for ONNX.")
    if clash := set(outputs) & set(equation.needed):
        raise InputError(f"The column {quote(clash.pop())} has the name of an output. Rename it.")
    graph = _Graph(equation)
    probabilities = algebra.express_probabilities(
        equation, algebra.express_log_odds(equation, graph), graph
    )
    output_nodes = [
        helper.make_node("Identity", [node.value], [name]) for name, node in probabilities.items()
    ]
    text_columns = {c.name for c in equation.design.categories if not algebra.is_numeric(c)}

    def declare_column(name: str) -> Any:
        kind = TensorProto.STRING if name in text_columns else TensorProto.DOUBLE
        return helper.make_tensor_value_info(graph.sources.get(name, name), kind, ["rows"])

    onnx_graph = helper.make_graph(
        graph.nodes + output_nodes,
        "logitkit",
        [*map(declare_column, equation.needed)],
        [*map(declare_column, outputs)],
    )
    opset, version = (20, 9) if any(n.op_type == "RegexFullMatch" for n in graph.nodes) else (17, 8)
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(
        onnx_graph, opset_imports=opsets, ir_version=version, producer_name="logitkit"
    )
    return bytes(model.SerializeToString())
