"""What the launches of dense and of depthwise convolutions have in common."""

import math
from dataclasses import replace

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Integer, LaunchArgument, Tensor, Variant, three_axes
from ckconv_ort.kernels.plan.sizes import BATCH, IN_IMAGE, OUT_IMAGE, PADS, ROWS, ceil_div
from ckconv_ort.kernels.plan.splitting import MAX_PARTIAL_BYTES
from ckconv_ort.kernels.plan.tiling import PARTIAL_SIZE
from ckconv_ort.kernels.primitives.arguments import Field, in_vectors
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import ConvProblem, DType

_IMAGES: tuple[Field, ...] = (
    Integer(BATCH),
    *(tuple(map(Integer, sizes)) for sizes in (IN_IMAGE, OUT_IMAGE, PADS)),
)
# Each pixel as an image of its own, which a kernel finds without a division.
_PIXELS: tuple[Field, ...] = Integer(ROWS), (1, 1, 1), (1, 1, 1), (0, 0, 0)
_MOST_BATCH_SPLITS = 512
# A form for 8 bits takes the other type of its kind too: csrc/primitives/coding.h.
_FORM_TYPES = {DType.uint8: DType.int8, DType.fp8_fnuz: DType.fp8}


def form_type(dtype: DType) -> DType:
    return _FORM_TYPES.get(dtype, dtype)


def type_name(dtype: DType) -> str:
    """As a template's argument."""
    return f"Type::{form_type(dtype).name}"


def geometry(problem: ConvProblem) -> Field:
    """A `ConvGeometry` of csrc/primitives/conv_geometry.h."""
    window = problem.window
    taps = map(three_axes, (window.filter, window.strides, window.dilations))
    return *(_PIXELS if problem.is_pointwise else _IMAGES), *taps


def phase_steps(problem: ConvProblem) -> Field:
    """Its `Phase::Steps`."""
    strides, dilations = map(three_axes, (problem.window.strides, problem.window.dilations))
    common = [*map(math.gcd, strides, dilations)]
    return tuple(
        tuple(step // factor for step, factor in zip(steps, common, strict=True))
        for steps in (strides, dilations)
    )


def at_any_address(variant: Variant) -> Variant:
    """For kernels that load single elements, or see for themselves whether they may load more."""

    def relaxed(argument: LaunchArgument) -> LaunchArgument:
        return in_vectors(argument, 1) if isinstance(argument, Tensor) else argument

    launches = (
        replace(each, arguments=tuple(map(relaxed, each.arguments))) for each in variant.launches
    )
    return replace(variant, launches=tuple(launches))


def batch_splits(
    problem: ConvProblem, target: Target, workgroups: int, least_rows: int
) -> list[tuple[int, int | None]]:
    """For a weight gradient: the splits of its sum, each with the most rows that it is for."""
    filling = ceil_div(4 * target.card.compute_units, workgroups)
    affordable = MAX_PARTIAL_BYTES // (Gemm(problem).weights * PARTIAL_SIZE)
    most = max(min(filling, affordable, _MOST_BATCH_SPLITS), 1)
    fewer = [(splits, 4 * splits * least_rows) for splits in (1, 4, 16, 64) if splits < most]
    return [*fewer, (most, None)]
