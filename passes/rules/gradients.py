"""ConvGrad and ConvTransposeGrad: (dY, X, W) -> (dX, dW, dB), with one op for each that is read."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import BiasGradientProblem, ConvProblem, Dims, DType, Transposition, Window
from ckconv_ort.passes.analysis.nodes import Disagreement, is_used, label, malformed, required_input
from ckconv_ort.passes.analysis.sizes import Shape
from ckconv_ort.passes.analysis.windows import conv_window, transposed_window
from ckconv_ort.passes.fusion.weights import prepare_weight, weight_dims
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.passes.rewriting.matches import Input, Layout, Match, Output
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import input_shape, read_weight

_LAST = Layout.channels_last


def conv_grad(node: ir.Node, rewriter: Rewriter) -> Match:
    _, x, w = _inputs(node)
    forward, filter_ = read_weight(node, w, rewriter)
    x_shape = input_shape(node, x, forward.in_channels, len(filter_), rewriter.facts)
    window = conv_window(node, filter_, x_shape[2:])
    dy_shape = (x_shape[0], forward.out_channels, *window.output_image(x_shape[2:]))
    return _match(node, replace(forward, window=window), x_shape, dy_shape, rewriter)


def conv_transpose_grad(node: ir.Node, rewriter: Rewriter) -> Match:
    dy, x, w = _inputs(node)
    forward, filter_ = read_weight(node, w, rewriter)
    x_shape = input_shape(node, x, forward.out_channels, len(filter_), rewriter.facts)
    (window, transposition), note = _transposed_geometry(node, filter_, x_shape[2:])
    dy_shape = (x_shape[0], forward.in_channels, *transposition.output_image(window, x_shape[2:]))
    extras = zip(transposition.output_padding, window.strides, strict=True)
    if not transposition.output_shape and all(extra < stride for extra, stride in extras):
        return _match(node, replace(forward, window=window), x_shape, dy_shape, rewriter, note)

    zeros = (0,) * window.rank
    unpadded = Window(filter_, window.strides, window.dilations, zeros, zeros)

    @functools.cache
    def fitted_dy() -> ir.Value:
        op, stored = rewriter.builder(), rewriter.stored_dtype(node.outputs[0])
        # The runtime has no Pad for 16-bit types.
        whole = _uncropped(op, rewriter.in_fp32(dy, stored), x, window, transposition)
        reach = Transposition(zeros).output_image(unpadded, x_shape[2:])
        fitted = rewriter.cast(whole, DType.fp32, stored)
        return rewriter.twin(fitted, dy_shape[:2] + reach, stored, forward.dtype)

    forward = replace(forward, window=unpadded)
    return _match(node, forward, x_shape, dy_shape, rewriter, note, fitted_dy)


def _inputs(node: ir.Node) -> list[ir.Value]:
    if len(node.inputs) != 3 or not 1 <= len(node.outputs) <= 3:
        raise malformed(node, f"it has {len(node.inputs)} inputs and {len(node.outputs)} outputs")
    return [required_input(node, index) for index in range(3)]


def _transposed_geometry(
    node: ir.Node, filter_: Dims, image: Shape
) -> tuple[tuple[Window, Transposition], str | None]:
    """Under a dispute the forward node stays with ONNX Runtime, so its gradient follows that."""
    try:
        return transposed_window(node, filter_, image), None
    except Disagreement as dispute:
        note = f"{node.op_type} {label(node)!r} follows ONNX Runtime: {dispute}."
        return transposed_window(node, filter_, image, strict=False), note


def _check_gradient(node: ir.Node, expected: Shape, rewriter: Rewriter) -> None:
    if (shape := rewriter.facts.shape(required_input(node, 0))) is None:
        return
    if len(shape) != len(expected):
        raise malformed(node, f"its dY has rank {len(shape)}, not {len(expected)}")
    for axis, (size, wanted) in enumerate(zip(shape, expected, strict=True)):
        if isinstance(size, int) and isinstance(wanted, int) and size != wanted:
            raise malformed(node, f"its dY has {size} elements on axis {axis}, not {wanted}")


def _match(
    node: ir.Node,
    forward: ConvProblem,
    x_shape: Shape,
    dy_shape: Shape,
    rewriter: Rewriter,
    note: str | None = None,
    fitted_dy: Callable[[], ir.Value] | None = None,
) -> Match:
    """For a ConvTransposeGrad, `forward` makes dX of dY, so X stands where its own dY does."""
    _check_gradient(node, dy_shape, rewriter)
    (dy, x, w), is_transposed = _inputs(node), node.op_type == "ConvTransposeGrad"
    stored, name = rewriter.stored_dtype(node.outputs[0]), label(node)
    weight = prepare_weight(node, w, forward, rewriter) if is_used(node.outputs[0]) else None
    channels = forward.in_channels if is_transposed else forward.out_channels
    fetch_x = functools.partial(rewriter.twin, x, x_shape, stored, forward.dtype)
    fetch_dy = fitted_dy or functools.partial(rewriter.twin, dy, dy_shape, stored, forward.dtype)

    def dx(_: Layout) -> ir.Value:
        assert weight is not None
        bias = np.zeros(forward.out_channels, np.float32)
        inputs = [fetch_dy(), weight()]
        inputs.append(rewriter.initializer(bias, f"{name}.ck_bias") if is_transposed else fetch_x())
        problem = forward if is_transposed else replace(forward, direction="backward_data")
        return rewriter.add(problem, inputs, _LAST.arrange(x_shape), f"{name}.dX")

    def dw(_: Layout) -> ir.Value:
        inputs = [fetch_x(), fetch_dy()] if is_transposed else [fetch_dy(), fetch_x()]
        problem = replace(forward, direction="backward_weight")
        return rewriter.add(problem, inputs, _LAST.arrange(weight_dims(forward)), f"{name}.dW")

    def db(_: Layout) -> ir.Value:
        inputs = [rewriter.twin(dy, dy_shape, stored, forward.dtype)]
        problem = BiasGradientProblem(forward.dtype, channels, forward.window.rank)
        return rewriter.add(problem, inputs, (channels,), f"{name}.dB")

    shapes = x_shape, weight_dims(forward), (channels,)
    each = zip(node.outputs, shapes, (dx, dw, db), strict=False)
    outputs = [Output(value, shape, _LAST, emit) for value, shape, emit in each if is_used(value)]
    inputs = [Input(dy, _LAST), Input(x, _LAST), Input(w, _LAST, is_main=False)]
    return Match([node], inputs, outputs, is_product=True, note=note)


def _uncropped(
    op: Builder, dy: ir.Value, x: ir.Value, window: Window, transposition: Transposition
) -> ir.Value:
    """dY over exactly the pixels that the taps reach from X, with zeros where they were cut off."""
    rank = window.rank
    tails = [window.span(axis) - window.strides[axis] for axis in range(rank)]
    reach = op("Add", op("Mul", op.sizes(x, 2), window.strides), tails)
    size = op.sizes(dy, 2)
    if transposition.output_shape:
        excess = op("Max", op("Sub", op("Add", reach, transposition.output_padding), size), 0)
        begin = op("Div", op("Add", excess, int(window.auto_pad == "SAME_LOWER")), 2)
    else:
        begin = op.constant(window.pads_begin, ir.DataType.INT64)
    end = op("Max", op("Sub", reach, op("Add", begin, size)), 0)
    padded = op("Pad", dy, op("Concat", [0, 0], begin, [0, 0], end, axis=0))
    return op("Slice", padded, [0] * rank, reach, range(2, rank + 2))
