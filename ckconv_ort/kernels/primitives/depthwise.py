"""The launches of depthwise convolutions."""

from collections.abc import Iterator
from dataclasses import replace

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Launch, Scalar, Variant
from ckconv_ort.kernels.plan.sizes import BATCH, OUT_IMAGE, Size, ceil_div, grid_of, product
from ckconv_ort.kernels.primitives.arguments import Field, in_vectors, typed
from ckconv_ort.kernels.primitives.conv_geometry import (
    at_any_address,
    batch_splits,
    form_type,
    geometry,
    phase_steps,
    type_name,
)
from ckconv_ort.kernels.primitives.epilogue import PARTIALS, summed_over_batch, with_epilogue
from ckconv_ort.kernels.primitives.kernel import THREADS, Form, Primitive
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import FLOATS, ConvProblem, DType

_WIDTHS = 4, 1
_STRIP, _STRIP_WIDTH = 4, 4  # Pixels and channels.
_STRIP_LINES = {DType.fp16: 3, DType.fp32: 1, DType.int8: 3}  # Those whose loads fit the registers.
_WIDE_ROUNDS = 16
_SUMMED_COLUMNS, _LEAST_SUMMED_ROWS = 16, 64


def _pixel_form(dtype: DType, width: int) -> Form:
    return type_name(dtype), width, 1, 3


def _strip_form(dtype: DType) -> Form:
    return type_name(dtype), _STRIP_WIDTH, _STRIP, _STRIP_LINES[form_type(dtype)]


def _backward_form(dtype: DType, width: int) -> Form:
    return type_name(DType.fp32 if dtype in FLOATS else dtype), width


_QUANTIZED = DType.int8, DType.fp8
_PIXEL_FORMS = [_pixel_form(dtype, width) for dtype in FLOATS + _QUANTIZED for width in _WIDTHS]
_BACKWARD_FORMS = [_backward_form(t, width) for t in (DType.fp32, *_QUANTIZED) for width in _WIDTHS]
_BY_WIDTH = tuple((width,) for width in _WIDTHS)
TURN = Primitive("depthwise.h", "TurnDepthwiseWeights")
FORWARD = Primitive(
    "depthwise.h", "DepthwiseForward", (*_PIXEL_FORMS, *map(_strip_form, _STRIP_LINES))
)
BACKWARD_DATA = Primitive("depthwise.h", "DepthwiseBackwardData", tuple(_BACKWARD_FORMS))
BACKWARD_WEIGHT = Primitive("depthwise.h", "DepthwiseBackwardWeight", _BY_WIDTH)


def convolution(problem: ConvProblem, target: Target) -> list[Variant]:
    gemm = Gemm(problem)
    width = next(width for width in _WIDTHS if _has_vectors(problem, width))
    if problem.direction == "backward_weight":
        *first, last = _weight_gradient(gemm, target, width)
        if width > 1:
            first, last = [*first, last], [*_weight_gradient(gemm, target, 1)][-1]
        return [*first, at_any_address(last)]
    strips = [_strips(gemm, target)] if _has_strips(problem) else []
    general = replace(_pixels(gemm, target, 1, _WIDE_ROUNDS), wide=True)
    return [*strips, _pixels(gemm, target, width, 1), at_any_address(general)]


def _has_vectors(problem: ConvProblem, width: int) -> bool:
    is_plain = problem.in_channels == problem.out_channels
    return width == 1 or (is_plain and problem.in_channels % width == 0)


def _has_strips(problem: ConvProblem) -> bool:
    window, has_form = problem.window, form_type(problem.dtype) in _STRIP_LINES
    if not has_form or problem.direction != "forward" or not _has_vectors(problem, _STRIP_WIDTH):
        return False
    return window.filter[-1] > 1 and window.strides[-1] == window.dilations[-1]


def _shape(problem: ConvProblem) -> Field:
    return geometry(problem), problem.in_channels, problem.out_channels // problem.in_channels


def _strips(gemm: Gemm, target: Target) -> Variant:
    """They load less, but need a large result to give every unit a workgroup."""
    problem, (*others, line) = gemm.problem, OUT_IMAGE
    vectors = problem.out_channels // _STRIP_WIDTH
    threads = BATCH * product(others) * line.in_tiles(_STRIP) * vectors
    variant = _sliding(gemm, target, _strip_form(problem.dtype), threads, 1)
    fills = threads >= THREADS * target.card.compute_units, line >= _STRIP
    return replace(variant, conditions=fills, wide=True)


def _pixels(gemm: Gemm, target: Target, width: int, rounds: int) -> Variant:
    is_forward = gemm.problem.direction == "forward"
    form = (_pixel_form if is_forward else _backward_form)(gemm.problem.dtype, width)
    threads = gemm.result_rows * (gemm.result_channels // width)
    return _sliding(gemm, target, form, threads, rounds)


def _sliding(gemm: Gemm, target: Target, form: Form, threads: Size, rounds: int) -> Variant:
    """Forward or backward data, on a copy of the weights with the channels last."""
    problem, (x, w) = gemm.problem, gemm.factors
    grid, shape = grid_of((threads, THREADS * rounds)), _shape(problem)

    def launch(epilogue: Field) -> Launch:
        if problem.direction == "forward":
            return FORWARD.launch(target, form, grid, x, w.packed, shape, rounds, epilogue)
        fields = typed(x), w.packed, shape, phase_steps(problem), rounds, epilogue
        return BACKWARD_DATA.launch(target, form, grid, *fields)

    fields = typed(in_vectors(w, 1)), w.packed, Size(problem.out_channels), Size(gemm.taps)
    turn = TURN.launch(target, (), grid_of((gemm.weights, THREADS)), *fields)
    variant = with_epilogue(problem, target, launch)
    launches = replace(turn, stage="prepare"), *variant.launches
    return replace(variant, launches=launches, packed_bytes=gemm.weights * w.dtype.size)


def _weight_gradient(gemm: Gemm, target: Target, width: int) -> Iterator[Variant]:
    problem, (dy, x) = gemm.problem, gemm.factors
    workgroups = gemm.taps * ceil_div(problem.out_channels, _SUMMED_COLUMNS * width)
    for splits, max_rows in batch_splits(problem, target, workgroups, _LEAST_SUMMED_ROWS):
        fields = typed(dy), x, _shape(problem), splits, PARTIALS, Scalar.piece
        launch = BACKWARD_WEIGHT.launch(target, (width,), (workgroups, splits, 1), *fields)
        variant = summed_over_batch(problem, target, launch, gemm.weights, splits)
        yield replace(variant, max_rows=max_rows, wide=True)
