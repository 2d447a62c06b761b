"""The checks that a convolution and its gradient share."""

import onnx_ir as ir

from ckconv_ort.passes.facts import Facts
from ckconv_ort.passes.nodes import Refusal, get_int, malformed
from ckconv_ort.passes.rewriter import Rewriter
from ckconv_ort.passes.sizes import Shape, static
from ckconv_ort.problem import ConvProblem, Dims


def weight_shape(weight: ir.Value, facts: Facts) -> Dims:
    if (shape := static(facts.shape(weight))) is None:
        raise Refusal("the shape of its weight is not known before the run")
    if 0 in shape:
        raise Refusal("its weight is empty")
    return shape


def read_weight(node: ir.Node, weight: ir.Value, rewriter: Rewriter) -> tuple[ConvProblem, Dims]:
    """The forward problem of this weight, still without a window, and the filter's sizes."""
    shape = weight_shape(weight, rewriter.facts)
    if len(shape) < 3:
        raise malformed(node, f"its weight has rank {len(shape)}, not 3 or more")
    if len({rewriter.facts.dtype(value) for value in filter(None, node.inputs)} - {None}) > 1:
        raise malformed(node, "its inputs differ in type")
    groups = get_int(node, "group", 1)
    if groups < 1 or shape[0] % groups:
        side = "input" if "Transpose" in node.op_type else "output"
        raise malformed(node, f"{groups} groups do not divide its {shape[0]} {side} channels")
    dtype = rewriter.compute_dtype(node.outputs[0])
    return ConvProblem(dtype, shape[1] * groups, shape[0], groups, tf32=rewriter.tf32), shape[2:]


def input_shape(node: ir.Node, x: ir.Value, channels: int, rank: int, facts: Facts) -> Shape:
    """The shape of an input that must have these channels and `rank` spatial axes."""
    shape = facts.shape(x) or facts.unknown(rank + 2)
    if len(shape) != rank + 2:
        raise malformed(node, f"its input has rank {len(shape)}, and its weight {rank + 2}")
    if isinstance(shape[1], int) and shape[1] != channels:
        raise malformed(node, f"its input has {shape[1]} channels, and its weight takes {channels}")
    return (shape[0], channels, *shape[2:])
