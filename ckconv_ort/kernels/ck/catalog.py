"""The built-in CK Tile configs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from ckconv_ort.kernels.ck import limits, plan
from ckconv_ort.kernels.ck.applicability import mismatch, vector_channels, widened
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.ck.merging import groups_to_fill
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import ConvProblem, DType


class _Shape(NamedTuple):
    m: int
    n: int
    row_bytes: int  # Along K.
    waves: tuple[int, int] = 2, 2  # Along M and N.
    pipeline: str = "compv3"
    scheduler: str = "intrawave"


_TILES = (
    _Shape(64, 64, 128),
    _Shape(128, 128, 128),
    _Shape(128, 64, 128),
    _Shape(64, 128, 128),
    _Shape(128, 128, 64),
    _Shape(256, 128, 64),
    _Shape(128, 32, 128, (4, 1)),
    _Shape(32, 128, 128, (1, 4)),
    _Shape(64, 16, 128, (4, 1)),
    _Shape(16, 64, 128, (1, 4)),
    _Shape(32, 32, 128),
    _Shape(128, 128, 64, pipeline="compv4"),
    _Shape(64, 64, 128, pipeline="mem"),
    _Shape(128, 32, 128, (4, 1), "mem", "interwave"),
)
# More would leave a Radeon's lane no registers for the rest.
_MOST_SUMS_OF_A_LANE = 128


def configs(problem: ConvProblem, target: Target) -> list[CkConfig]:
    """Those that can run `problem`, in a fixed order. The general ones come first."""
    if not (general := plan.general_configs(problem, target, "compv3")):
        return []
    tiled = [_retiled(general[0], widened(problem, general[0]), tile) for tile in _TILES]
    tiled = [c for c in tiled if c.tile[0] * c.tile[1] <= _MOST_SUMS_OF_A_LANE * c.threads]
    pointwise = (replace(config, pointwise=True) for config in general)
    found = (*general, *pointwise, *tiled, *_merging(general[0], problem))
    return [c for c in dict.fromkeys(found) if not (any(limits.faults(c)) or mismatch(c, problem))]


def _retiled(general: CkConfig, problem: ConvProblem, shape: _Shape) -> CkConfig:
    m, n, row_bytes, waves, pipeline, scheduler = shape
    warp_tile, depth = general.warp_tile, row_bytes // problem.dtype.size
    if 1 in general.vector_sizes[:2]:
        depth = general.tile[2]
    if problem.dtype is not DType.fp32 and min(m // waves[0], n // waves[1]) < warp_tile[0]:
        warp_tile = (16, 16, 32)
    config = replace(
        general,
        tile=(m, n, depth),
        waves=(*waves, 1),
        warp_tile=warp_tile,
        pipeline=pipeline,
        scheduler=scheduler,
        double_lds=pipeline == "compv4",
    )
    return _with_widest_vectors(config, problem)


def _merging(general: CkConfig, problem: ConvProblem) -> Iterator[CkConfig]:
    """Narrow groups that fill the first tiles of these widths."""
    side = int(problem.direction != "backward_weight")
    for width in (16, 32, 64):
        if (count := groups_to_fill(problem, width)) != general.merged_groups:
            tile = next(tile for tile in _TILES if tile[side] == width)
            yield _retiled(replace(general, merged_groups=count), problem, tile)


def _with_widest_vectors(config: CkConfig, problem: ConvProblem) -> CkConfig:
    a, b, c = (
        max((s for s in limits.working_vectors(config, operand) if channels % s == 0), default=1)
        for operand, channels in enumerate(vector_channels(config, problem))
    )
    return replace(config, vector_sizes=(a, b, c))
