"""Chooses CK Tile instances for a convolution, and spells their launches."""

from ckconv_ort.kernels.ck.config import CkConfig, Mnk
from ckconv_ort.kernels.launch import SIZES, Launch, Variant, three_axes, vector_length
from ckconv_ort.kernels.targets import Target
from ckconv_ort.problem import ConvProblem, DType


def supports(problem: ConvProblem, target: Target) -> bool:
    # Radeon has no fp32 matrix instruction, and CK then compiles silently without one.
    return target.vendor == "amd" and not (target.is_radeon and problem.dtype is DType.fp32)


def variants(problem: ConvProblem, target: Target) -> list[Variant]:
    """A small tile until there is work enough to give every compute unit a large one."""
    small = _launch(problem, _config(problem, target, 64))
    large = _config(problem, target, 128)
    columns = problem.out_channels // problem.groups
    if columns < 128 or 1 in large.vector_sizes:
        return [Variant((small,))]
    row_tiles = -(-target.compute_units // (columns // 128 * problem.groups))
    return [Variant((small,), max_rows=row_tiles * 128), Variant((_launch(problem, large),))]


def _config(problem: ConvProblem, target: Target, side: int) -> CkConfig:
    def vector(channels: int) -> int:
        # Full width or none: each further width would be another instance to compile.
        full = 16 // problem.dtype.size
        return full if channels // problem.groups % full == 0 else 1

    loads, stores = vector(problem.in_channels), vector(problem.out_channels)
    # A wave reads whole rows of a tile, so single loads allow a row no longer than the wave.
    depth = 128 // problem.dtype.size if loads > 1 else 32
    wide_matrix_unit = problem.dtype is not DType.fp32 and not target.is_radeon
    warp_tile: Mnk = (32, 32, 16) if wide_matrix_unit else (16, 16, 16)
    rank = max(problem.window.rank, 2)
    return CkConfig(
        target,
        problem.dtype,
        rank,
        (side, side, depth),
        (2, 2, 1),
        warp_tile,
        (loads, loads, stores),
    )


def _launch(problem: ConvProblem, config: CkConfig) -> Launch:
    window, size = problem.window, problem.dtype.size
    channels = problem.in_channels // problem.groups, problem.out_channels // problem.groups
    vector_a, vector_b, vector_c = config.vector_sizes
    arguments: tuple[str | int, ...] = (
        f"x@{vector_a * size}",
        f"w@{vector_b * size}",
        f"b@{vector_length(DType.fp32, vector_c) * 4}",
        f"z@{vector_c * size}" if problem.epilogue.residual else "null",
        f"y@{vector_c * size}",
        *SIZES,
        problem.groups,
        *channels,
        *three_axes(window.filter),
        *three_axes(window.strides),
        *three_axes(window.dilations),
        "clamp_min",
        "clamp_max",
    )
    tiles = f"rows/{config.tile[0]}*{-(-channels[1] // config.tile[1])}"
    return Launch(config, (tiles, problem.groups, 1), arguments)
