"""ConvGrad and ConvTransposeGrad: (dY, X, W) -> (dX, dW, dB), with one op for each that is read."""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from ckconv_ort.ops import BiasGradientProblem, ConvProblem, Dims, DType, Transposition, Window
from ckconv_ort.passes.analysis.nodes import Disagreement, is_used, label, malformed, required_input
from ckconv_ort.passes.analysis.sizes import Shape, after_transposition, after_window
from ckconv_ort.passes.analysis.transposition import transposed_window
from ckconv_ort.passes.analysis.windows import conv_window
from ckconv_ort.passes.fusion.weights import prepare_weight, weight_dims
from ckconv_ort.passes.rewriting.builder import Builder
from ckconv_ort.passes.rewriting.matches import Input, Layout, Match, Output
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import input_shape, read_weight

_LAST = Layout.channels_last


def conv_grad(node: ir.Node, rewriter: Rewriter) -> Match:
    dy, x, w = _inputs(node)
    forward, filter_ = read_weight(node, w, rewriter)
    x_shape = input_shape(node, x, forward.in_channels, len(filter_), rewriter.facts)
    window = conv_window(node, filter_, x_shape[2:])
    forward = replace(forward, window=window)
    dy_shape = (x_shape[0], forward.out_channels, *after_window(window, x_shape[2:]))
    _check_gradient(node, dy_shape, rewriter)
    stored = rewriter.stored_dtype(node.outputs[0])
    weight = prepare_weight(node, w, forward, rewriter) if is_used(node.outputs[0]) else None

    def data(_: Layout) -> ir.Value:
        assert weight is not None
        inputs = [rewriter.twin(dy, dy_shape, stored), weight(), rewriter.twin(x, x_shape, stored)]
        problem = replace(forward, direction="backward_data")
        return rewriter.add(problem, inputs, _LAST.arrange(x_shape), f"{label(node)}.dX")

    def operands() -> list[ir.Value]:
        return [rewriter.twin(dy, dy_shape, stored), rewriter.twin(x, x_shape, stored)]

    dx = Output(node.outputs[0], x_shape, _LAST, data)
    return _match(node, forward, dx, operands, dy_shape, None, rewriter)


def conv_transpose_grad(node: ir.Node, rewriter: Rewriter) -> Match:
    """The forward convolution of dY gives dX, so X stands where that one's dY does."""
    dy, x, w = _inputs(node)
    forward, filter_ = read_weight(node, w, rewriter)
    rank = len(filter_)
    x_shape = input_shape(node, x, forward.out_channels, rank, rewriter.facts)
    (window, transposition), note = _transposed_geometry(node, filter_, x_shape[2:])
    image = after_transposition(window, transposition, x_shape[2:])
    dy_shape = (x_shape[0], forward.in_channels, *image)
    _check_gradient(node, dy_shape, rewriter)
    stored = rewriter.stored_dtype(node.outputs[0])

    extras = zip(transposition.output_padding, window.strides, strict=True)
    fits = not transposition.output_shape and all(extra < stride for extra, stride in extras)
    unpadded = Window(filter_, window.strides, window.dilations, (0,) * rank, (0,) * rank)
    forward = replace(forward, window=window if fits else unpadded)
    weight = prepare_weight(node, w, forward, rewriter) if is_used(node.outputs[0]) else None

    @functools.cache
    def source() -> ir.Value:
        if fits:
            return rewriter.twin(dy, dy_shape, stored)
        op = rewriter.builder()
        # The runtime has no Pad for 16-bit types.
        whole = _uncropped(op, rewriter.in_fp32(dy, stored), x, window, transposition)
        reach = after_transposition(unpadded, Transposition((0,) * rank), x_shape[2:])
        return rewriter.twin(rewriter.cast(whole, DType.fp32, stored), dy_shape[:2] + reach, stored)

    def data(_: Layout) -> ir.Value:
        assert weight is not None
        zeros = np.zeros(forward.out_channels, np.float32)
        inputs = [source(), weight(), rewriter.initializer(zeros, f"{label(node)}.ck_bias")]
        return rewriter.add(forward, inputs, _LAST.arrange(x_shape), f"{label(node)}.dX")

    def operands() -> list[ir.Value]:
        return [rewriter.twin(x, x_shape, stored), source()]

    dx = Output(node.outputs[0], x_shape, _LAST, data)
    return _match(node, forward, dx, operands, dy_shape, note, rewriter)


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
    dx: Output,
    dw_operands: Callable[[], list[ir.Value]],
    dy_shape: Shape,
    note: str | None,
    rewriter: Rewriter,
) -> Match:
    stored, channels = rewriter.stored_dtype(node.outputs[0]), dy_shape[1]
    assert isinstance(channels, int)

    def dw(_: Layout) -> ir.Value:
        problem, shape = replace(forward, direction="backward_weight"), weight_dims(forward)
        return rewriter.add(problem, dw_operands(), _LAST.arrange(shape), f"{label(node)}.dW")

    def db(_: Layout) -> ir.Value:
        problem = BiasGradientProblem(forward.dtype, channels, forward.window.rank)
        dy = rewriter.twin(required_input(node, 0), dy_shape, stored)
        return rewriter.add(problem, [dy], (channels,), f"{label(node)}.dB")

    others = zip(node.outputs[1:], (weight_dims(forward), (channels,)), (dw, db), strict=False)
    outputs = [dx, *(Output(value, shape, _LAST, emit) for value, shape, emit in others)]
    inputs = [Input(value, _LAST, index < 2) for index, value in enumerate(_inputs(node))]
    used = [output for output in outputs if is_used(output.value)]
    return Match([node], inputs, used, is_product=True, note=note)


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
