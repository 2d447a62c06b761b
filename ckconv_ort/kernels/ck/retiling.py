"""Gives a config another tile, with the waves, warp tile and vectors that suit it."""

from dataclasses import replace
from typing import NamedTuple

from ckconv_ort.kernels.ck import limits
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.ops import DType

_NARROW_SIDE = 16


class Shape(NamedTuple):
    m: int
    n: int
    row_bytes: int  # Along K.
    waves: tuple[int, int] = 2, 2  # Along M and N.
    pipeline: str = "compv3"
    scheduler: str = "intrawave"


def retiled(config: CkConfig, shape: Shape) -> CkConfig:
    """Its vectors stay, and may not suit the new tile."""
    m, n, row_bytes, (waves_m, waves_n), pipeline, scheduler = shape
    # A Radeon's wave has half the lanes and fewer registers in each, so a large tile takes more.
    if m * n > 64 * waves_m * waves_n * config.target.wave_size and config.target.wave_size == 32:
        is_tall = m // waves_m >= n // waves_n
        waves_m, waves_n = (2 * waves_m, waves_n) if is_tall else (waves_m, 2 * waves_n)
    warp_tile = config.warp_tile
    if config.dtype is not DType.fp32 and min(m // waves_m, n // waves_n) < warp_tile[0]:
        warp_tile = next(each for each in limits.warp_tiles(config) if each[0] == _NARROW_SIDE)
    has_single_loads = 1 in config.vector_sizes[:2]
    return replace(
        config,
        tile=(m, n, config.tile[2] if has_single_loads else row_bytes // config.dtype.size),
        waves=(waves_m, waves_n, 1),
        warp_tile=warp_tile,
        pipeline=pipeline,
        scheduler=scheduler,
        double_lds=pipeline == "compv4",
    )


def with_vectors_dividing(config: CkConfig, runs: tuple[int, int, int]) -> CkConfig:
    """The widest that the tile allows, for so many neighbouring elements of A, B and C."""
    a, b, c = (
        max((s for s in limits.working_vectors(config, operand) if run % s == 0), default=1)
        for operand, run in enumerate(runs)
    )
    return replace(config, vector_sizes=(a, b, c))
