"""The launches that prepare a product of integers for its zero point. See source/zero_points.py."""

import math
from dataclasses import replace

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Variant
from ckconv_ort.kernels.plan.sizes import ceil_div, grid_of
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import Fixed, Launcher

_SUMMING_TILE = Tile(8, 128)
_PADDING_BYTES = 256 * 16
_LEAST_ASYNCHRONOUS_BYTES = 4


def with_places(launch: Launcher, gemm: Gemm, copies_weights: bool) -> Launcher:
    """Where in `packed` the product finds what it needs, behind any copy of W."""
    constants, is_nvidia = launch.constants, launch.target.backend == "cuda"
    if not (constants.has_zero_point or (constants.factor_type == "uint8" and not is_nvidia)):
        return launch
    is_transposed = gemm.problem.direction == "backward_data"
    if is_transposed:
        launch = launch.knowing(tap_classes=tuple(map(min, constants.filter, constants.tap_steps)))
    launch = launch.knowing(filter_sums_at=ceil_div(gemm.weights * copies_weights, 16) * 4)
    meets_padding = (is_transposed or any(constants.padded)) and not gemm.problem.is_pointwise
    if is_nvidia and meets_padding and gemm.lane_bytes >= _LEAST_ASYNCHRONOUS_BYTES:
        return launch.knowing(padding_at=_end_of_sums(gemm, launch))
    return launch


def with_filter_sums(schedule: Schedule, gemm: Gemm, launch: Launcher) -> Schedule:
    """An op has one launch that prepares, so this takes the place of any that copies W.

    `gemm` is the op's own, and the constants are those of the product, which may be padded.
    """
    constants = launch.constants
    if constants.filter_sums_at < 0:
        return schedule
    (c, k), w, is_transposed = gemm.channels, gemm.factors[1], gemm.problem.direction != "forward"
    copied = (constants.K if is_transposed else constants.C) * (constants.filter_sums_at > 0)
    grid = grid_of((_count_of_sums(gemm, launch), _SUMMING_TILE.rows))
    arguments = w, w.packed, Fixed(is_transposed), Fixed(copied)
    pack = launch("zero_points.pack_filters", _SUMMING_TILE, grid, *arguments, C=c, K=k)
    size = _end_of_sums(gemm, launch) + _PADDING_BYTES * (constants.padding_at >= 0)

    def variant(splits: int) -> Variant:
        plain = schedule.launches(splits)
        others = (each for each in plain.launches if each.stage != "prepare")
        return replace(plain, launches=(replace(pack, stage="prepare"), *others), packed_bytes=size)

    return replace(schedule, launches=variant)


def _count_of_sums(gemm: Gemm, launch: Launcher) -> int:
    return math.prod(launch.constants.tap_classes) * gemm.result_channels


def _end_of_sums(gemm: Gemm, launch: Launcher) -> int:
    """In bytes, and aligned for a vector."""
    return ceil_div(launch.constants.filter_sums_at + _count_of_sums(gemm, launch), 4) * 16
