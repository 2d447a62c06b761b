"""A Concat or an average pool between DequantizeLinear and QuantizeLinear, as one op on uint8."""

from collections.abc import Callable
from typing import NamedTuple, Self

import onnx_ir as ir

from ckconv_ort.ops import (
    MAX_CONCAT_INPUTS,
    Dims,
    DType,
    Problem,
    QuantizedConcatProblem,
    QuantizedGlobalAverageProblem,
    QuantizedPoolProblem,
)
from ckconv_ort.ops.requantizing import MAX_AVERAGED_TAPS
from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.nodes import Refusal, required_input, sole_reader
from ckconv_ort.passes.analysis.quantization import QUANTIZE, dequantizer_of, tensor_parameters
from ckconv_ort.passes.analysis.sizes import stamped
from ckconv_ort.passes.rewriting.matches import Input, Layout, Match, Output, Port, either, resolve
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import axis_of, image_shape
from ckconv_ort.passes.rules.pools import read_pool

_UINT8, _LAST = DType.uint8, Layout.channels_last


class _Unit(NamedTuple):
    """A node with the DequantizeLinear of each input, and the QuantizeLinear of its result."""

    nodes: list[ir.Node]
    inputs: list[ir.Value]
    scales: tuple[float, ...]
    zero_points: Dims

    @classmethod
    def around(cls, node: ir.Node, rewriter: Rewriter) -> Self:
        last, firsts = sole_reader(node.outputs[0], QUANTIZE), []
        for value in node.inputs:
            if value is None or (first := dequantizer_of(value)) is None:
                raise Refusal("an input is not quantized")
            sole_reader(value, node.op_type)
            firsts.append(first)
        if rewriter.facts.dtype(node.outputs[0]) != ir.DataType.FLOAT:
            raise Refusal("it rounds its real numbers to 16 bits")
        scales, zero_points, dtypes = zip(
            *(tensor_parameters(each, rewriter.facts) for each in (*firsts, last)), strict=True
        )
        if not firsts or set(dtypes) != {ir.DataType.UINT8}:
            raise Refusal("its tensors are not all uint8")
        inputs = [required_input(first, 0) for first in firsts]
        return cls([*dict.fromkeys(firsts), node, last], inputs, scales, zero_points)

    @property
    def node(self) -> ir.Node:
        return self.nodes[-2]

    def match(
        self, port: Port, problem_in: Callable[[Layout], Problem], rewriter: Rewriter
    ) -> Match:
        shape = rewriter.shape(self.node.outputs[0])

        def emit(chosen: Layout) -> ir.Value:
            layout = resolve(port, chosen)
            tensors = [rewriter.fetch(x, layout, _UINT8) for x in self.inputs]
            return rewriter.add(problem_in(layout), tensors, layout.arrange(shape), self.node)

        output = Output(self.nodes[-1].outputs[0], shape, port, emit)
        return Match(self.nodes, [Input(x, port) for x in self.inputs], [output])


def concat(node: ir.Node, rewriter: Rewriter) -> Match:
    unit = _Unit.around(node, rewriter)
    if not 2 <= len(unit.inputs) <= MAX_CONCAT_INPUTS:
        raise Refusal(f"it does not have 2 to {MAX_CONCAT_INPUTS} inputs")
    rank = len(rewriter.tensor_shape(node.outputs[0]))
    shapes = [rewriter.tensor_shape(x, rank, DType) for x in unit.inputs]
    axis = axis_of(get_int(node, "axis", 0), rank)

    def problem_in(layout: Layout) -> Problem:
        stamps = tuple(stamped(layout.arrange(shape)) for shape in shapes)
        position = layout.position(axis, rank)
        return QuantizedConcatProblem(
            _UINT8, stamps, position, scales=unit.scales, zero_points=unit.zero_points
        )

    return unit.match(either(rank), problem_in, rewriter)


def average_pool(node: ir.Node, rewriter: Rewriter) -> Match:
    unit, pool = _Unit.around(node, rewriter), read_pool(node, rewriter)
    if pool.is_dilated or pool.window.taps > MAX_AVERAGED_TAPS:
        raise Refusal("its window is dilated or too large")
    problem = QuantizedPoolProblem.of(pool, unit.scales, unit.zero_points)
    return unit.match(_LAST, lambda _: problem, rewriter)


def global_average_pool(node: ir.Node, rewriter: Rewriter) -> Match:
    unit = _Unit.around(node, rewriter)
    shape, channels = image_shape(required_input(node, 0), rewriter)
    problem = QuantizedGlobalAverageProblem(
        _UINT8, channels, len(shape) - 2, scales=unit.scales, zero_points=unit.zero_points
    )
    return unit.match(_LAST, lambda _: problem, rewriter)
