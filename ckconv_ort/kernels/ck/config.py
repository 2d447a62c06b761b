"""What a user decides about a CK Tile kernel."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import cast

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan.reading import read_count, read_direction, read_flag
from ckconv_ort.kernels.plan.type_names import plain_name, type_named
from ckconv_ort.kernels.targets import ONLY_BASE_KERNELS, Mnk, Target, find_target
from ckconv_ort.ops import FLOATS_BY_NAME, Direction, DType

CHANNELS_LAST = "nhwgc"
_CHUNK_BYTES = 16
_SKEW_BYTES = 256  # Of A and B together, as in csrc/ck/skewed_layout.h.
_DTYPES = (*FLOATS_BY_NAME, "int8", "fp8", "fp8_ocp", "fp8_fnuz")  # Of the matrix instructions.


@dataclass(frozen=True, init=False)
class CkConfig:
    """A CK Tile convolution kernel. Channels and geometry are arguments, so it serves many layers.

    M, N and K are the axes of the implicit matrix product, whose factors are A and B and whose
    result is C. Names may be in any case, and a triple may be a list or a text such as "2x2x1".
    A config that cannot be built can still be made, so that it can be checked and corrected.
    """

    target: Target
    direction: Direction
    dtype: DType
    rank: int
    layout: str
    tile: Mnk
    waves: Mnk
    warp_tile: Mnk
    vector_sizes: tuple[int, int, int]  # Of A, B and C, in elements.
    pipeline: str
    scheduler: str
    epilogue: str
    double_lds: bool
    blocks_per_cu: int
    wave_groups: int
    merged_groups: int
    padding: tuple[bool, bool, bool]  # Whether M, N and K may end in a partial tile.
    pointwise: bool  # It takes only 1x1 filters with no stride and no padding.

    def __init__(
        self,
        target: Target | str = "gfx942",
        direction: str = "forward",
        dtype: DType | str = "fp16",
        *,
        rank: int = 2,
        layout: str = CHANNELS_LAST,
        tile: Sequence[int] | str = (64, 64, 64),
        waves: Sequence[int] | str = (2, 2, 1),
        warp_tile: Sequence[int] | str = (16, 16, 16),
        vector_sizes: Sequence[int] | str = (4, 4, 4),
        pipeline: str = "compv3",
        scheduler: str = "intrawave",
        epilogue: str = "cshuffle",
        double_lds: bool | None = None,
        blocks_per_cu: int = 1,
        wave_groups: int = 1,
        merged_groups: int = 1,
        padding: Sequence[bool] | bool | str = True,
        pointwise: bool = False,
    ) -> None:
        pipeline, layout = _word("pipeline", pipeline), _word("layout", layout)
        vars(self).update(
            target=read_target(target),
            direction=read_direction(direction),
            dtype=read_dtype(dtype, read_target(target)),
            rank=read_count("rank", rank),
            layout=CHANNELS_LAST if re.fullmatch("n(d?h)?wg?c", layout) else layout,
            tile=_triple("tile", tile),
            waves=_triple("waves", waves),
            warp_tile=_triple("warp_tile", warp_tile),
            vector_sizes=_triple("vector_sizes", vector_sizes),
            pipeline=pipeline,
            scheduler=_word("scheduler", scheduler),
            epilogue=_word("epilogue", epilogue),
            double_lds=(
                pipeline == "compv4" if double_lds is None else read_flag("double_lds", double_lds)
            ),
            blocks_per_cu=read_count("blocks_per_cu", blocks_per_cu),
            wave_groups=read_count("wave_groups", wave_groups),
            merged_groups=read_count("merged_groups", merged_groups),
            padding=_padding(padding),
            pointwise=read_flag("pointwise", pointwise),
        )

    @property
    def threads(self) -> int:
        return math.prod(self.waves) * self.target.wave_size

    @property
    def is_quantized(self) -> bool:
        return self.dtype.size == 1

    @property
    def least_depth(self) -> int:
        """What a wave multiplies at a time. In 8 bits, that takes 16 bytes from each lane."""
        m, _, k = self.warp_tile
        lanes = self.target.wave_size // self.target.operand_copies
        return max(lanes // m * _CHUNK_BYTES, k) if self.is_quantized else k

    @property
    def step_bytes(self) -> int:
        """Of the tiles of A and B that one step of the reduction multiplies."""
        m, n, k = self.tile
        return (m + n) * k * self.dtype.size

    @property
    def skews_lds(self) -> bool:
        """Whether it spends LDS to save address registers, where those are the scarcer."""
        buffers = (1 + self.double_lds) * self.blocks_per_cu
        has_room = (self.step_bytes + _SKEW_BYTES) * buffers <= self.target.shared_bytes
        return self.target.operand_copies > 1 and has_room

    @property
    def lds_bytes(self) -> int:
        """The pipeline's buffers, which the epilogue then uses for a band of fp32 sums."""
        buffers = (self.step_bytes + _SKEW_BYTES * self.skews_lds) * (1 + self.double_lds)
        band = self.waves[0] * self.warp_tile[0] * self.tile[1] * 4
        if self.warp_tile[0] == 32 and band > buffers:
            band //= 2
        return max(buffers, band * (self.epilogue == "cshuffle"))


def spell(value: object) -> str:
    """A field's value as people write it."""
    if isinstance(value, Target | DType):
        return value.name
    if isinstance(value, tuple):
        return ("," if isinstance(value[0], bool) else "x").join(map(spell, value))
    return str(value).lower()


def read_target(value: object) -> Target:
    if not isinstance(value, Target):
        # ROCm appends features, as in gfx942:sramecc+:xnack-.
        value = find_target(_word("target", value).partition(":")[0])
    if not value.matrix_tiles:
        raise CkConvError(f"{value.name} has no configs: {ONLY_BASE_KERNELS}")
    return value


def read_dtype(value: object, target: Target) -> DType:
    """The kernels of int8 also take an X in uint8."""
    if isinstance(value, DType):
        return value
    if (name := plain_name(_word("dtype", value)).replace("uint8", "int8")) not in _DTYPES:
        known = "fp32, fp16, bf16, int8, fp8 and fp8_fnuz"
        raise CkConvError(f"there are no kernels for the type {name}, only for {known}")
    return type_named(name, target)


def _word(field: str, value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise CkConvError(f"{field} is {value!r}, not a name")
    return value.strip().lower()


def _triple(field: str, value: object) -> Mnk:
    parts: list[object] = []
    if isinstance(value, Iterable):
        parts = [*(re.split("[xX,]", value) if isinstance(value, str) else value)]
    if len(parts) != 3:
        raise CkConvError(f"{field} is {value!r}, not three numbers such as [2, 2, 1] or '2x2x1'")
    return cast(Mnk, tuple(read_count(f"a size in {field}", part) for part in parts))


def _padding(value: object) -> tuple[bool, ...]:
    if isinstance(value, str) and "," in value:
        value = value.split(",")
    flags = value if isinstance(value, list | tuple) else (value,) * 3
    if len(flags) != 3:
        raise CkConvError(f"padding is {value!r}, not one flag or three, for M, N and K")
    return tuple(read_flag("padding", flag) for flag in flags)
