"""What a lowering gets to work with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from ckconv_ort.passes.analysis.facts import Facts
from ckconv_ort.passes.analysis.nodes import Refusal, required_input
from ckconv_ort.passes.rewriting.builder import Builder


@dataclass(frozen=True)
class NodeLowering:
    node: ir.Node
    op: Builder
    facts: Facts

    def inputs(self, count: int) -> list[ir.Value]:
        return [required_input(self.node, index) for index in range(count)]

    @property
    def dtype(self) -> ir.DataType:
        """The floating-point type that the node computes in."""
        for value in filter(None, [*self.node.inputs, *self.node.outputs]):
            if (dtype := self.facts.dtype(value)) is not None and dtype.is_floating_point():
                return dtype
        raise Refusal("its type is not known")

    @property
    def wide_dtype(self) -> ir.DataType:
        """The type for statistics, and for a loss scale, which 16 bits may not hold."""
        return ir.DataType.FLOAT if self.dtype.itemsize < 4 else self.dtype

    def widened(self, value: ir.Value) -> ir.Value:
        return self._cast(value, self.wide_dtype)

    def narrowed(self, value: ir.Value) -> ir.Value:
        return self._cast(value, self.dtype)

    def _cast(self, value: ir.Value, to: ir.DataType) -> ir.Value:
        return value if self.dtype == self.wide_dtype else self.op("Cast", value, to=int(to))

    def number(self, value: float) -> ir.Value:
        return self.op.constant(value, self.dtype)

    def zeros(self, shape: ir.Value) -> ir.Value:
        return self.op.filled(shape, 0, self.dtype)


Results = Sequence[ir.Value]
# Adds standard nodes, and returns a new value for each output that the op can have.
Lowering = Callable[[NodeLowering], Results]
