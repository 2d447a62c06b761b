"""What a quantized product needs of W, and the launch that prepares it. See source/filters.py."""

import math
from dataclasses import replace

from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import Tensor, Variant
from ckconv_ort.kernels.plan.sizes import ceil_div, grid_of
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.triton.constants import Constants, Tile
from ckconv_ort.kernels.triton.kernel import Fixed, Launcher
from ckconv_ort.kernels.triton.quantizing import multiplied_size
from ckconv_ort.ops import FP8S, DType

_TILE = Tile(8, 128)
_PADDING_BYTES = 32 * 256 * 16
_LEAST_ASYNCHRONOUS_BYTES = 4


def with_places(launch: Launcher, gemm: Gemm, is_padded: bool) -> Launcher:
    """Where in `packed` the product finds each part. `gemm` has the padded channels."""
    constants, problem, is_nvidia = launch.constants, gemm.problem, launch.target.backend == "cuda"
    is_transposed = problem.direction == "backward_data"
    if not constants.factor_type:
        return launch
    if is_padded or is_transposed or problem.dtype in FP8S:
        launch = launch.knowing(has_copied_filters=True)
    if not (constants.has_zero_point or (problem.dtype is DType.uint8 and not is_nvidia)):
        return launch
    if is_transposed:
        launch = launch.knowing(tap_classes=tuple(map(min, constants.filter, constants.tap_steps)))
    launch = launch.knowing(filter_sums_at=_end_of_copy(launch.constants, gemm) // 4)
    meets_padding = (is_transposed or any(constants.padded)) and not problem.is_pointwise
    if is_nvidia and meets_padding and gemm.lane_bytes >= _LEAST_ASYNCHRONOUS_BYTES:
        return launch.knowing(padding_at=_end_of_sums(launch.constants, gemm))
    return launch


def with_packed_filters(schedule: Schedule, gemm: Gemm, launch: Launcher) -> Schedule:
    """An op has one launch that prepares, so this takes the place of one that only pads W.

    `gemm` is the op's own, and the constants are those of the product.
    """
    constants, (c, k), w = launch.constants, gemm.channels, gemm.factors[1]
    if not constants.factor_type or not (size := _end_of_sums(constants, gemm)):
        return schedule
    size += _PADDING_BYTES * (constants.padding_at >= 0)
    is_transposed = gemm.problem.direction == "backward_data"
    copied = (constants.K if is_transposed else constants.C) * constants.has_copied_filters
    packed = Tensor("packed", DType.fp16 if w.dtype in FP8S else w.dtype)
    grid = grid_of((_count_of_sums(constants, gemm), _TILE.rows))
    arguments = w, packed, Fixed(is_transposed), Fixed(copied)
    pack = launch("filters.pack_filters", _TILE, grid, *arguments, C=c, K=k)

    def variant(splits: int) -> Variant:
        plain = schedule.launches(splits)
        others = [each for each in plain.launches if each.stage != "prepare"]
        if copied:
            others = [each.reading(w="packed") for each in others]
        return replace(plain, launches=(replace(pack, stage="prepare"), *others), packed_bytes=size)

    return replace(schedule, launches=variant)


def _count_of_sums(constants: Constants, gemm: Gemm) -> int:
    return math.prod(constants.tap_classes) * gemm.result_channels


def _end_of_copy(constants: Constants, gemm: Gemm) -> int:
    """In bytes, and aligned for a vector."""
    weights = constants.result_size * constants.has_copied_filters
    return ceil_div(weights * multiplied_size(gemm.problem), 16) * 16


def _end_of_sums(constants: Constants, gemm: Gemm) -> int:
    sums = _count_of_sums(constants, gemm) * (constants.filter_sums_at >= 0)
    return _end_of_copy(constants, gemm) + ceil_div(sums, 4) * 16
