"""An ONNX graph with an input for each of the model's columns."""

from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from logitkit.design.variables import Category, Number
from logitkit.errors import InputError, quoted
from logitkit.export import algebra
from logitkit.export.algebra import Language, Node
from logitkit.model.equation import Equation


class _Graph(Language):
    """A node's value is its name. What has been built once is not built again."""

    def __init__(self, equation: Equation) -> None:
        super().__init__(equation)
        self.nodes: list[Any] = []
        self.built: dict[object, str] = {}
        self.prefix = "_"
        while any(name.startswith(self.prefix) for name in self.sources.values()):
            self.prefix += "_"

    def _node(self, key: object, operator: str, inputs: Any = (), **attributes: Any) -> str:
        if key not in self.built:
            self.built[key] = f"{self.prefix}{len(self.built)}"
            self.nodes.append(helper.make_node(operator, inputs, [self.built[key]], **attributes))
        return self.built[key]

    def _array(self, values: Any) -> str:
        array = np.array(values)
        return self._node(
            (array.dtype, array.shape, array.tobytes()),
            "Constant",
            value=numpy_helper.from_array(array),
        )

    def constant(self, value: float) -> Node:
        return Node(self, self._array(float(value)))

    def operation(self, name: str, *operands: Any) -> Any:
        return self._node((name, *operands), name, operands)

    def raw(self, variable: Number | Category) -> Node:
        return Node(self, self.sources[variable.name])

    def is_gap(self, x: Node) -> Node:
        return self.apply("IsNaN", x)

    def by_text(self, category: Category, values: dict[str, float], otherwise: float) -> Node:
        index = self._node(
            ("index", category.name),
            "LabelEncoder",
            [self.sources[category.name]],
            domain="ai.onnx.ml",
            keys_strings=list(values),
            values_int64s=list(range(len(values))),
            default_int64=len(values),
        )
        return Node(
            self, self.operation("Gather", self._array([*values.values(), otherwise]), index)
        )

    def by_number(self, x: Node, values: dict[float, float], otherwise: float) -> Node:
        """By bisection, as the encoder of this opset would round the keys to float32."""
        values = values or {0.0: otherwise}
        keys, index = sorted(values), self._array(0)
        padded = self._array(keys + [np.inf] * len(keys))
        for step in reversed([2**k for k in range(max((len(keys) - 1).bit_length(), 1))]):
            trial = self.operation("Add", index, self._array(step))
            past = self.operation(
                "GreaterOrEqual", x.value, self.operation("Gather", padded, trial)
            )
            index = self.operation("Where", past, trial, index)
        nearest = self.operation(
            "Gather", self._array([values[k] for k in keys] + [otherwise] * len(keys)), index
        )
        equal = self.operation("Equal", x.value, self.operation("Gather", padded, index))
        return self.apply("Where", Node(self, equal), Node(self, nearest), otherwise)


def to_onnx(equation: Equation) -> bytes:
    outputs = equation.class_columns("probability")
    if not equation.needed:
        raise InputError("A model with only an intercept has no inputs for ONNX.")
    if clash := set(outputs) & set(equation.needed):
        raise InputError(f"The column {quoted(clash.pop())} has the name of an output. Rename it.")
    graph = _Graph(equation)
    shares = algebra.probabilities(equation, algebra.log_odds(equation, graph), graph)
    ends = [helper.make_node("Identity", [node.value], [name]) for name, node in shares.items()]
    worded = {c.name for c in equation.design.categories if not algebra.is_numeric(c)}

    def column(name: str) -> Any:
        kind = TensorProto.STRING if name in worded else TensorProto.DOUBLE
        return helper.make_tensor_value_info(graph.sources.get(name, name), kind, ["rows"])

    whole = helper.make_graph(
        graph.nodes + ends, "logitkit", [*map(column, equation.needed)], [*map(column, outputs)]
    )
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    model = helper.make_model(whole, opset_imports=opsets, ir_version=8, producer_name="logitkit")
    return bytes(model.SerializeToString())
