"""Reading QuantizeLinear and DequantizeLinear nodes."""

import contextlib
import functools
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from ckconv_ort.passes.analysis.attributes import get_int
from ckconv_ort.passes.analysis.facts import Array, Facts
from ckconv_ort.passes.analysis.nodes import (
    Refusal,
    malformed,
    optional_input,
    required_input,
    standard_op,
)
from ckconv_ort.passes.analysis.sizes import static

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"


class TensorParameters(NamedTuple):
    """A real number is (q - zero_point) * scale, for a q of `dtype`."""

    scale: float
    zero_point: int
    dtype: ir.DataType


def dequantizer_of(value: ir.Value | None) -> ir.Node | None:
    node = value.producer() if value else None
    return node if node is not None and standard_op(node) == DEQUANTIZE else None


def quantized_dtype(node: ir.Node, facts: Facts) -> ir.DataType:
    value = node.outputs[0] if node.op_type == QUANTIZE else required_input(node, 0)
    if (dtype := facts.dtype(value)) is None:
        raise Refusal(f"the type of {value.name!r} is not known")
    return dtype


def constant_parameters(node: ir.Node, facts: Facts) -> tuple[Array, Array]:
    """The scales and the zero points in fp32, in a shape that broadcasts to the node's X."""
    scale, zero = required_input(node, 1), optional_input(node, 2)
    scales, zeros = facts.constant(scale), facts.constant(zero) if zero else np.zeros(())
    if scales is None or zeros is None:
        raise Refusal("its scale or its zero point is not known before the run")
    if zeros.size not in (1, scales.size):
        raise malformed(node, f"it has {zeros.size} zero points for {scales.size} scales")
    scales = scales.astype(np.float32)
    zeros = np.resize(zeros.astype(np.float32), scales.shape)
    return _laid_out(scales, node, facts), _laid_out(zeros, node, facts)


def tensor_parameters(node: ir.Node, facts: Facts) -> TensorParameters:
    """Refuses a node that has no one constant scale above 0."""
    scale, zero = constant_parameters(node, facts)
    if scale.size != 1 or not 0 < scale.item() < np.inf:
        raise Refusal("it has no single scale above 0")
    return TensorParameters(scale.item(), int(zero.item()), quantized_dtype(node, facts))


def _laid_out(values: Array, node: ir.Node, facts: Facts) -> Array:
    if values.size == 1:
        return values.reshape(())
    if (shape := facts.shape(required_input(node, 0))) is None:
        raise Refusal("it has several scales, and the rank of its input is not known")
    axis, block, rank = get_int(node, "axis", 1), get_int(node, "block_size", 0), len(shape)
    if not -rank <= axis < rank:
        raise malformed(node, f"it names the axis {axis} of a tensor of rank {rank}")
    if not block:
        if values.ndim != 1 or static(shape[axis:][:1]) not in (None, values.shape):
            raise malformed(node, f"it has {values.size} scales for an axis of {shape[axis]}")
        return values.reshape(-1, *[1] * (rank - 1 - axis % rank))
    if (sizes := static(shape)) is None:
        raise Refusal("it has blocks on a tensor of dynamic size")
    blocks = list(sizes)
    blocks[axis] = -(-sizes[axis] // block)
    if block < 0 or values.shape != tuple(blocks):
        raise malformed(node, f"its scales are {list(values.shape)}, not {blocks}")
    return values.take(np.arange(sizes[axis]) // block, axis)


def is_weight(reader: ir.Node, place: int) -> bool:
    return place == 1 and standard_op(reader) in ("Conv", "ConvTranspose", "Gemm", "MatMul")


def dequantized(node: ir.Node, facts: Facts) -> Array:
    """The result of a DequantizeLinear of constants."""
    q, dtype = facts.constant(required_input(node, 0)), facts.dtype(node.outputs[0])
    if q is None or dtype is None:
        raise Refusal("it is not known before the run")
    scale, zero_point = constant_parameters(node, facts)
    return np.asarray(((q.astype(np.float32) - zero_point) * scale).astype(dtype.numpy()))


def learn_dequantized_weights(graph: ir.Graph, facts: Facts) -> None:
    """Makes constants of the weights behind a DequantizeLinear, computed whenever they are read."""
    for node in graph.all_nodes():
        if standard_op(node) != DEQUANTIZE or facts.tensor(required_input(node, 0)) is None:
            continue
        y = node.outputs[0]
        dtype, shape = facts.dtype(y), static(facts.shape(y))
        if dtype and shape and all(_multiplies_by(*use, len(shape)) for use in y.uses()):
            with contextlib.suppress(Refusal):
                constant_parameters(node, facts)
                compute = functools.partial(_dequantized_tensor, node, facts)
                facts.learn_constant(y, ir.LazyTensor(compute, dtype, ir.Shape(shape)))


def _multiplies_by(reader: ir.Node, place: int, rank: int) -> bool:
    is_plain = "Conv" in reader.op_type or (rank == 2 and not get_int(reader, "transA", 0))
    return is_weight(reader, place) and is_plain


def _dequantized_tensor(node: ir.Node, facts: Facts) -> ir.TensorProtocol:
    return ir.tensor(dequantized(node, facts))
