"""Adds standard nodes to a graph, in forms that hold from opset 13 on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
from numpy.typing import ArrayLike

from ckconv_ort.passes.analysis.nodes import Names, label

Operand = ir.Value | Sequence[int] | int


class Builder:
    """`op("Add", a, b)` adds a node before `place`. Integers become int64 constants."""

    def __init__(self, place: ir.Node, names: Names, opset: int) -> None:
        self.place, self.names, self.opset = place, names, opset
        self.added: list[ir.Node] = []

    def __call__(self, op_type: str, *operands: Operand, **attributes: Any) -> ir.Value:  # noqa: ANN401
        return self.node(op_type, operands, attributes)[0]

    def node(
        self,
        op_type: str,
        operands: Sequence[Operand | None],
        attributes: dict[str, Any],
        outputs: int = 1,
        domain: str = "",
    ) -> Sequence[ir.Value]:
        inputs = [
            operand
            if isinstance(operand, ir.Value | None)
            else self.constant(operand, ir.DataType.INT64)
            for operand in operands
        ]
        node = ir.node(op_type, inputs, attributes, domain=domain, num_outputs=outputs)
        node.name = self.names.fresh(f"{label(self.place)}.{op_type}")
        for value in node.outputs:
            value.name = self.names.fresh(f"{node.name}.out")
        self.place.prepend(node)
        self.added.append(node)
        return node.outputs

    def constant(self, data: ArrayLike, dtype: ir.DataType) -> ir.Value:
        return self("Constant", value=ir.tensor(np.array(data, dtype.numpy())))

    def sizes(self, value: ir.Value, start: int, end: int = np.iinfo(np.int64).max) -> ir.Value:
        return self("Slice", self("Shape", value), [start], [end])

    def filled(self, shape: ir.Value, number: float, dtype: ir.DataType) -> ir.Value:
        return self("Expand", self.constant(number, dtype), shape)

    def mean(self, value: ir.Value, axes: Sequence[int]) -> ir.Value:
        if self.opset < 18:
            return self("ReduceMean", value, axes=axes)
        return self("ReduceMean", value, axes)
