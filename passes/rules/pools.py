"""Pools, and the mean over the image however it is spelled."""

import onnx_ir as ir

from ckconv_ort.passes.nodes import (
    Refusal,
    get_int,
    get_ints,
    is_used,
    label,
    optional_input,
    required_input,
)
from ckconv_ort.passes.rewriter import Match, Rewriter, channels_last
from ckconv_ort.passes.sizes import Shape, static
from ckconv_ort.passes.windows import counts_pads, pool_window
from ckconv_ort.problem import FlattenProblem, GlobalAverageProblem, PoolKind, PoolProblem


def windowed(node: ir.Node, rewriter: Rewriter) -> Match:
    x, shape, channels = _image_input(node, rewriter)
    if any(map(is_used, node.outputs[1:])):
        raise Refusal("its indices are used")
    average: PoolKind = "average_with_pads" if counts_pads(node) else "average"
    kind: PoolKind = "max" if node.op_type == "MaxPool" else average
    problem = PoolProblem(rewriter.compute_dtype(x), channels, kind, pool_window(node, shape[2:]))
    output = rewriter.shape(node.outputs[0])
    twin_shape = channels_last(output)
    return Match.single(
        [node], output, lambda: rewriter.add(problem, [rewriter.ours(x)], twin_shape, node)
    )


def global_average(node: ir.Node, rewriter: Rewriter, keep_axes: bool = True) -> Match:
    x, shape, channels = _image_input(node, rewriter)
    problem = GlobalAverageProblem(rewriter.compute_dtype(x), channels, len(shape) - 2)
    pooled = shape[:2] + (1,) * problem.rank

    def emit() -> ir.Value:
        mean = rewriter.add(problem, [rewriter.ours(x)], channels_last(pooled), node)
        if keep_axes:
            return mean
        return rewriter.add(
            FlattenProblem(problem.dtype), [mean], shape[:2], f"{label(node)}.flatten"
        )

    return Match.single([node], pooled if keep_axes else shape[:2], emit)


def reduce_mean(node: ir.Node, rewriter: Rewriter) -> Match:
    rank = len(rewriter.shape(required_input(node, 0)))
    operand = optional_input(node, 1)
    axes = get_ints(node, "axes") if operand is None else static(rewriter.facts.sizes_held(operand))
    if not axes or sorted(a + rank if a < 0 else a for a in axes) != list(range(2, rank)):
        raise Refusal("it does not reduce exactly the spatial axes")
    return global_average(node, rewriter, keep_axes=bool(get_int(node, "keepdims", 1)))


def _image_input(node: ir.Node, rewriter: Rewriter) -> tuple[ir.Value, Shape, int]:
    x = required_input(node, 0)
    shape = rewriter.shape(x)
    if len(shape) < 3 or not isinstance(shape[1], int):
        raise Refusal("its input has no spatial axis")
    return x, shape, shape[1]
