"""Turns tilings into variants: which tile, and how many splits, for how many rows.

A split reduction writes fp32 partial sums, which a second kernel adds in a fixed order.
"""

import itertools
import math
from dataclasses import replace

from ckconv_ort.kernels.choices import MAX_SPLIT_K
from ckconv_ort.kernels.gemm import Tiling
from ckconv_ort.kernels.launch import Variant, ceil_div
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import reductions
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.problem import ConvProblem, DType

MAX_PARTIAL_BYTES = 128 << 20
# A shorter split spends more on its partial sums than it gains.
_LEAST_STEPS = 8
# The share of the compute units that a larger tile has to keep busy.
_LEAST_FILL = 0.7


def by_tile(tilings: list[Tiling], target: Target) -> list[Variant]:
    """Each tile serves until there is work enough for the next."""
    variants = []
    for tiling, larger in itertools.pairwise(tilings):
        row_tiles = math.ceil(_LEAST_FILL * target.compute_units / larger.workgroups)
        variants.append(Variant((tiling.launch(1),), max_rows=row_tiles * larger.rows))
    return [*variants, Variant((tilings[-1].launch(1),))]


def backward_data(
    problem: ConvProblem,
    tilings: list[Tiling],
    target: Target,
    constants: Constants,
    split_k: int | None,
) -> list[Variant]:
    """Splits a long reduction while the tiles alone leave compute units idle."""
    tiling = tilings[0]

    def split(splits: int, max_rows: int | None) -> Variant:
        variant = split_backward_data(problem, tiling, target, constants, splits)
        return replace(variant, max_rows=max_rows)

    if split_k is not None:
        return by_tile(tilings, target) if split_k == 1 else [split(split_k, None)]
    variants = []
    for splits in reversed(_powers_of_two_up_to(min(tiling.steps // _LEAST_STEPS, MAX_SPLIT_K))):
        row_tiles = target.compute_units // (tiling.workgroups * splits)
        if splits > 1 and row_tiles:
            variants.append(split(splits, row_tiles * tiling.rows))
    return variants + by_tile(tilings, target)


def batch_sum(
    dtype: DType,
    tiling: Tiling,
    target: Target,
    constants: Constants,
    split_k: int | None,
    is_product: bool,
) -> list[Variant]:
    """For a gradient that sums over the batch: more splits for more rows, until the GPU is full."""

    def split(splits: int, max_rows: int | None = None) -> Variant:
        return replace(split_batch_sum(dtype, tiling, target, constants, splits), max_rows=max_rows)

    affordable = max(MAX_PARTIAL_BYTES // (4 * constants.result_size), 1)
    if split_k is not None:
        return [split(split_k if is_product else min(split_k, affordable))]
    # A kernel that memory bounds needs more workgroups in flight than a matrix product does.
    wanted = ceil_div((2 if is_product else 8) * target.compute_units, tiling.workgroups)
    most = min(wanted, affordable, MAX_SPLIT_K if is_product else wanted)
    fewer = _powers_of_two_up_to(most - 1)
    return [*(split(n, n * tiling.rows * _LEAST_STEPS) for n in fewer), split(most)]


def split_backward_data(
    problem: ConvProblem, tiling: Tiling, target: Target, constants: Constants, splits: int
) -> Variant:
    finish = reductions.finish_backward_data(problem, target, constants, splits)
    scratch = f"batch*in_pixels*{problem.in_channels}*{splits}*4"
    return Variant((tiling.launch(splits), finish), scratch_bytes=scratch)


def split_batch_sum(
    dtype: DType, tiling: Tiling, target: Target, constants: Constants, splits: int
) -> Variant:
    slabs = 1 if constants.atomics else splits
    clear = (reductions.clear_partials(target, constants),) if constants.atomics else ()
    finish = reductions.sum_partials(dtype, target, constants, slabs)
    scratch = f"{constants.result_size}*{slabs}*4"
    return Variant((*clear, tiling.launch(splits), finish), scratch_bytes=scratch)


def _powers_of_two_up_to(most: int) -> list[int]:
    return [1 << exponent for exponent in range(most.bit_length())]
