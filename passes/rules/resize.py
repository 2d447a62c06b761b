"""Resize, by constant scales or to sizes that may be computed at run time."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import onnx_ir as ir

from ckconv_ort.ops import COPIED, FLOATS, DType, Problem
from ckconv_ort.ops.resizing import (
    REPEATING,
    Coordinates,
    CubicResizeProblem,
    Mode,
    NearestMode,
    ResizeProblem,
)
from ckconv_ort.passes.analysis.attributes import get_float, get_int, get_ints, get_string
from ckconv_ort.passes.analysis.nodes import (
    Refusal,
    label,
    optional_input,
    readers,
    required_input,
    standard_op,
)
from ckconv_ort.passes.analysis.sizes import Shape, stamped
from ckconv_ort.passes.rewriting.matches import IMAGE_RANKS, Free, Layout, Match
from ckconv_ort.passes.rewriting.rewriter import Rewriter
from ckconv_ort.passes.rules.operands import choice

# From so many elements on, a pass over memory takes longer than the reshapes that spare it.
_MANY_ELEMENTS = 1 << 20
# Up to this size, fp32 finds each pixel's source exactly.
_LONGEST_AXIS = 1 << 16
_ARITHMETIC = ("Add", "Div", "Mul", "Sub")


def resize(node: ir.Node, rewriter: Rewriter) -> Match:
    x, sizes = required_input(node, 0), optional_input(node, 3)
    is_nearest = get_string(node, "mode", "nearest") == "nearest"
    shape = rewriter.tensor_shape(x, among=COPIED if is_nearest else FLOATS)
    rank = len(shape)
    if rank not in IMAGE_RANKS:
        raise Refusal(f"its input has rank {rank}, not 3 to 5")
    method = _method(node, rank)
    if get_string(node, "keep_aspect_ratio_policy", "stretch") != "stretch":
        raise Refusal("it keeps the aspect ratio")
    axes = [axis % rank for axis in get_ints(node, "axes", tuple(range(rank)))]
    to = rewriter.tensor_shape(node.outputs[0], among=COPIED)
    if sizes is None:
        scales = _stated_scales(node, axes, rank, rewriter)
        kept = [scale == 1 for scale in scales]
    else:
        scales = _whole_scales(shape, to)
        kept = [before == after for before, after in zip(shape, to, strict=True)]
    if not kept[0] or not (kept[1] or kept[-1]):
        raise Refusal("it is not certain to keep the batch and the channels")
    if all(kept):
        return Match.unary([node], x, to, Free.chosen, partial(rewriter.fetch, x))
    layout = Layout.channels_last if kept[1] else Layout.same

    def channels_first() -> ir.Value:
        """Each channel is an image of one channel."""
        dtype, name = rewriter.held_dtype(x), f"{label(node)}.planes"
        planes = rewriter.reshape(rewriter.fetch(x, Layout.same), shape, (*shape, 1), dtype, name)
        problem = method(dtype, stamped((*shape, 1)), scales=(*scales, 1.0))
        tensor = rewriter.add(problem, [planes], (*to, 1), node)
        return rewriter.reshape(tensor, (*to, 1), to, dtype, name)

    def emit(chosen: Layout) -> ir.Value:
        if chosen is not layout:
            return channels_first()
        y = node.outputs[0]
        dtype = rewriter.held_dtype(x) if is_nearest else rewriter.working_dtype(x, y)
        inputs = [rewriter.fetch(x, layout, dtype)]
        if not scales:
            assert sizes is not None
            op = rewriter.builder()
            picks = [
                rank + axes.index(axis) if axis in axes else position
                for position, axis in enumerate(layout.perm(rank))
            ]
            inputs.append(op("Gather", op("Concat", op("Shape", inputs[0]), sizes, axis=0), picks))
        arranged = layout.arrange(scales) if scales else ()
        stamp = stamped(layout.arrange(shape))
        problem = method(dtype, stamp, scales=arranged)
        return rewriter.add(problem, inputs, layout.arrange(to), node)

    is_for_arithmetic = [standard_op(n) in _ARITHMETIC for n in readers(node.outputs[0])] == [True]
    if is_for_arithmetic and rank == 4 and kept[1] and scales:
        plain = method(DType.fp32, stamped(layout.arrange(shape)), scales=layout.arrange(scales))
        if repeats_many_pixels(plain):  # The expression is likely to take it in, in any layout.
            return replace(Match.unary([node], x, to, Free.chosen, emit), faster_layout=layout)
    return Match.unary([node], x, to, layout, emit)


def repeats_many_pixels(problem: Problem) -> bool:
    """Whether it enlarges an image of fixed size in a way that broadcasting can stand for."""
    if not isinstance(problem, ResizeProblem) or problem.mode != "nearest" or -1 in problem.shape:
        return False
    if (problem.coordinates, problem.nearest_mode) not in REPEATING or not problem.scales:
        return False
    (result,) = problem.output_shapes(problem.shape)
    is_whole = all(float(scale).is_integer() for scale in problem.scales)
    return is_whole and max(result) <= _LONGEST_AXIS and math.prod(result) >= _MANY_ELEMENTS


def _method(node: ir.Node, rank: int) -> Callable[..., ResizeProblem | CubicResizeProblem]:
    """The problem, but for its type, its shape and its scales."""
    if get_int(node, "antialias", 0):
        raise Refusal("there is no kernel for antialias")
    coordinates = choice(node, "coordinate_transformation_mode", Coordinates, "half_pixel")
    excludes = bool(get_int(node, "exclude_outside", 0))
    if get_string(node, "mode", "nearest") == "cubic":
        if rank != 4 or not math.isfinite(a := get_float(node, "cubic_coeff_a", -0.75)):
            raise Refusal("the mode 'cubic' needs the rank 4 and a finite cubic_coeff_a")
        return partial(
            CubicResizeProblem, coordinates=coordinates, cubic_coeff_a=a, exclude_outside=excludes
        )
    if excludes:
        raise Refusal("exclude_outside needs the mode 'cubic'")
    mode = choice(node, "mode", Mode, "nearest")
    rounding = choice(node, "nearest_mode", NearestMode, "round_prefer_floor")
    return partial(ResizeProblem, mode=mode, coordinates=coordinates, nearest_mode=rounding)


def _stated_scales(node: ir.Node, axes: list[int], rank: int, rewriter: Rewriter) -> list[float]:
    stated = rewriter.facts.elements(required_input(node, 2)) or ()
    numbers = [scale for scale in stated if isinstance(scale, float) and 0 < scale < 2**31]
    if len(numbers) != len(axes):
        raise Refusal("its scales are not known before the run")
    return [numbers[axes.index(axis)] if axis in axes else 1.0 for axis in range(rank)]


def _whole_scales(shape: Shape, to: Shape) -> list[float]:
    """Scales that are whole numbers stand for the sizes exactly, and need no work on the host."""
    scales = []
    for before, after in zip(shape, to, strict=True):
        if before == after:
            scales.append(1.0)
        elif isinstance(before, int) and isinstance(after, int) and after % before == 0:
            scales.append(after / before)
        else:
            return []
    return scales
