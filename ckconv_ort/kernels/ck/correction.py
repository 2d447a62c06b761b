"""Finds the valid CK Tile config that is nearest to a given one."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.ck import limits
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.ck.config_json import name_of
from ckconv_ort.kernels.targets import Mnk

_SIDES = (16, 32, 64, 128, 256)
_WAVES = ((2, 2, 1), (4, 1, 1), (1, 4, 1), (2, 1, 1), (1, 2, 1), (1, 1, 1), (4, 2, 1), (2, 4, 1))
# Changing one more field counts as this many doublings of a size.
_FIELD_COST = 8


def nearest_valid(config: CkConfig) -> CkConfig:
    if fault := limits.signature_fault(config):
        raise CkConvError(f"no valid config is near {name_of(config)}: {fault}")
    # One at a time, since a new pipeline may call for another scheduler or buffer.
    while mend := next(limits.trait_faults(config), None):
        change: dict[str, Any] = {mend[0].field: mend[1]}
        config = replace(config, **change)

    best, least = config, math.inf
    for cost, tile, waves, warp_tile in sorted(_shapes(config), key=lambda shape: shape[0]):
        if cost >= least:
            break
        shaped = replace(config, tile=tile, waves=waves, warp_tile=warp_tile)
        if (valid := _completed(shaped)) is not None:
            cost += _distance([config.blocks_per_cu], [valid.blocks_per_cu])
            cost += _distance(config.vector_sizes, valid.vector_sizes)
            if cost < least:
                best, least = valid, cost
    return best


def _shapes(config: CkConfig) -> list[tuple[float, Mnk, Mnk, Mnk]]:
    """Tiles, waves and warp tiles that divide each other, each with its distance."""
    sides: Any = (dict.fromkeys((side, *_SIDES)) for side in config.tile)
    tiles = {tile: _distance(config.tile, tile) for tile in itertools.product(*sides)}
    shapes = []
    for waves in dict.fromkeys(((*config.waves[:2], 1), *_WAVES)):
        for warp in limits.warp_tiles(config):
            cost = _distance(config.waves, waves) + _distance(config.warp_tile, warp)
            shapes += [
                (cost + distance, tile, waves, warp)
                for tile, distance in tiles.items()
                if tile[0] % (waves[0] * warp[0]) == tile[1] % (waves[1] * warp[1]) == 0
            ]
    return shapes


def _completed(config: CkConfig) -> CkConfig | None:
    """With the vectors and the blocks that its shape allows."""
    if any(fault.field != "blocks_per_cu" for fault in limits.shape_faults(config)):
        return None
    vectors = []
    for operand, size in enumerate(config.vector_sizes):
        if not (working := limits.working_vectors(config, operand)):
            return None
        # A narrower vector serves every problem that the wider one did.
        vectors.append(max((each for each in working if each <= size), default=working[0]))
    blocks = min(config.blocks_per_cu, config.target.shared_bytes // config.lds_bytes)
    return replace(config, vector_sizes=(vectors[0], vectors[1], vectors[2]), blocks_per_cu=blocks)


def _distance(old: Sequence[int], new: Sequence[int]) -> float:
    doublings = sum(abs(math.log2(a / b)) for a, b in zip(old, new, strict=True))
    return doublings and _FIELD_COST + doublings
