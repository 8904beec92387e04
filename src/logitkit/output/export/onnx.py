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

# Runtimes limit the size of a regular expression, so each has at most this many words.
_WORDS_PER_PATTERN = 500

# The versions of the operator set and of the file format that a graph normally declares.
_USUAL_VERSIONS = (17, 8)

# The later versions that it declares if it needs RegexFullMatch.
_VERSIONS_WITH_REGEX = (20, 9)

# The version of the operator set ai.onnx.ml, which has LabelEncoder.
_ML_OPSET = 3

# Matches each ASCII punctuation mark.
_PUNCTUATION = r"[!-/:-@\[-`{-~]"


class _Graph(Language):
    """An ONNX graph under construction. A node's value is its name, and equal nodes are shared.

    Attributes:
        nodes: The graph's nodes, each after its inputs.
        built: The name of each node, by a key that says what it computes.
        prefix: The start of every node's name, with which no input's name starts.
    """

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
        spellings = Spellings.of(category)
        source = self.sources[category.name]
        cleaned = spellings.lowered | spellings.tidied
        missing_words = {word: code for word, code in cleaned.items() if code < 0}
        codes = missing_words | spellings.written
        # UNSEEN is the least code, so subtracting it gives an index into the values sorted by code.
        index = self._add_node(
            ("index", category.name),
            "LabelEncoder",
            [source],
            domain="ai.onnx.ml",
            keys_strings=list(codes),
            values_int64s=[code - UNSEEN for code in codes.values()],
            default_int64=0,
        )
        table = self._add_constant([values[code] for code in sorted(values)])
        value = Node(self, self.operation("Gather", table, index))
        if category.other is None:
            return value
        tests = (
            self._add_node((source, pattern), "RegexFullMatch", [source], pattern=pattern)
            for pattern in _write_patterns(spellings)
        )
        may_be_respelled = reduce(lambda one, other: self.operation("Or", one, other), tests)
        is_unseen = self.operation("Equal", index, self._add_constant(0))
        is_doubtful = self.operation("And", may_be_respelled, is_unseen)
        return self.apply("Where", Node(self, is_doubtful), np.nan, value)

    def by_number(self, x: Node, values: dict[float, float], otherwise: float) -> Node:
        """Return the entry of `values` for each x, or `otherwise`.

        This opset's LabelEncoder would round the keys to float32. So a binary search finds the last
        key that is at most x, by setting the bits of its index from the highest down.
        """
        values = values or {0.0: otherwise}  # as the search needs a key
        keys = sorted(values)
        index = self._add_constant(0)
        # A trial index can be nearly twice the number of keys, so the tables are padded.
        key_table = self._add_constant(keys + [np.inf] * len(keys))
        bits = max((len(keys) - 1).bit_length(), 1)
        for bit in reversed(range(bits)):
            trial = self.operation("Add", index, self._add_constant(2**bit))
            trial_key = self.operation("Gather", key_table, trial)
            is_reached = self.operation("GreaterOrEqual", x.value, trial_key)
            index = self.operation("Where", is_reached, trial, index)
        value_table = self._add_constant([values[key] for key in keys] + [otherwise] * len(keys))
        value = self.operation("Gather", value_table, index)
        is_key = self.operation("Equal", x.value, self.operation("Gather", key_table, index))
        return self.apply("Where", Node(self, is_key), Node(self, value), otherwise)


def _write_patterns(spellings: Spellings) -> list[str]:
    """Return regular expressions, one of which matches any respelling of a known label."""

    def escape(word: str) -> str:
        """Return the pattern of a word in which each space may be repeated."""
        return " +".join(re.sub(_PUNCTUATION, r"\\\g<0>", part) for part in word.split(" "))

    words = [escape(word) for word in spellings.tidied]
    words += [f"(?i:{escape(word)})" for word in spellings.lowered]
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
    log_odds = algebra.express_log_odds(equation, graph)
    probabilities = algebra.express_probabilities(equation, log_odds, graph)
    output_nodes = [
        helper.make_node("Identity", [node.value], [name]) for name, node in probabilities.items()
    ]
    text_columns = {c.name for c in equation.design.categories if not algebra.is_numeric(c)}

    def declare_column(name: str) -> Any:
        kind = TensorProto.STRING if name in text_columns else TensorProto.DOUBLE
        return helper.make_tensor_value_info(graph.sources.get(name, name), kind, ["rows"])

    onnx_graph = helper.make_graph(
        nodes=graph.nodes + output_nodes,
        name="logitkit",
        inputs=[declare_column(name) for name in equation.needed],
        outputs=[declare_column(name) for name in outputs],
    )
    needs_regex = any(node.op_type == "RegexFullMatch" for node in graph.nodes)
    opset, version = _VERSIONS_WITH_REGEX if needs_regex else _USUAL_VERSIONS
    opsets = [helper.make_opsetid("", opset), helper.make_opsetid("ai.onnx.ml", _ML_OPSET)]
    model = helper.make_model(
        onnx_graph, opset_imports=opsets, ir_version=version, producer_name="logitkit"
    )
    return bytes(model.SerializeToString())
