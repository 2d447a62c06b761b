"""The few CK Tile configs among which the cost model picks without tuning."""

from collections.abc import Iterator
from dataclasses import replace

from ckconv_ort.kernels.ck.applicability import matrix_type, why_no_ck, widened
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.ck.limits import MAX_VECTOR_BYTES
from ckconv_ort.kernels.ck.merging import groups_to_fill
from ckconv_ort.kernels.ck.retiling import Shape, retiled, with_vectors_dividing
from ckconv_ort.kernels.plan import padding
from ckconv_ort.kernels.plan.choices import Pipeline
from ckconv_ort.kernels.plan.gemm import MERGED_CHANNELS, Gemm
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import ConvProblem

_SIDE = 64
_SHORT_STEP = 32
_SHORT_BYTE_STEP = 64


def general_configs(problem: ConvProblem, target: Target, pipeline: Pipeline) -> list[CkConfig]:
    """The usual tile, then the others from the smallest up. Empty if none can run `problem`."""
    if why_no_ck(problem, target):
        return []
    gemm = Gemm(problem)
    if merging := _merging_config(gemm, target, pipeline):
        return [merging]
    usual = _usual_config(gemm, target, pipeline)
    if 1 in usual.vector_sizes[:2]:
        return [usual]
    configs = [usual]
    if widened(problem, usual) != problem and not usual.is_quantized:
        # Single loads multiply no fourth channel, and may share another layer's instance.
        configs.append(replace(usual, vector_sizes=(1, 1, usual.vector_sizes[2])))
    others = (retiled(usual, shape) for shape in _other_shapes(gemm, usual))
    return [*configs, *(with_vectors_dividing(each, usual.vector_sizes) for each in others)]


def _usual_config(gemm: Gemm, target: Target, pipeline: Pipeline) -> CkConfig:
    problem, forward = gemm.problem, gemm.problem.direction == "forward"
    if problem.dtype.size == 1:
        return _usual_byte_config(gemm, target, pipeline)
    # Full width or none: each further width would be another instance to compile.
    full = 16 // problem.dtype.size
    c, k = (full if channels % full == 0 else 1 for channels in gemm.channels)
    side, depth = _SIDE, target.step_bytes // problem.dtype.size
    if padding.is_stem(problem):
        # Its reduction is short, so a deep last step would be mostly padding.
        c, depth = padding.STEM_CHANNELS, _SHORT_STEP
    vector_sizes = (c, c, k) if forward else (k, c, c)
    if 1 in vector_sizes[:2]:
        # A wave reads whole rows of a tile, so single loads allow no row longer than the wave.
        side, depth = side if forward else min(side, target.wave_size), _SHORT_STEP
    return CkConfig(
        target,
        problem.direction,
        problem.dtype,
        rank=max(problem.window.rank, 2),
        tile=(side, side, depth),
        warp_tile=target.matrix_tiles[problem.dtype.name][0],
        vector_sizes=vector_sizes,
        pipeline=pipeline if forward or pipeline != "compv4" else "compv3",
    )


def _usual_byte_config(gemm: Gemm, target: Target, pipeline: Pipeline) -> CkConfig:
    """Many layers have no multiple of 16 channels, so it has narrower vectors too."""
    problem, dtype = gemm.problem, matrix_type(gemm.problem)
    loaded = next(size for size in (16, 8, 4, 1) if gemm.reduced_channels % size == 0)
    loaded = padding.STEM_CHANNELS if padding.is_stem(problem) else loaded
    stored = next(size for size in (8, 4, 1) if gemm.columns % size == 0)
    is_deep = loaded == 16 and gemm.steps(_SHORT_BYTE_STEP) > 1
    depth = target.step_bytes if is_deep else _SHORT_STEP if loaded == 1 else _SHORT_BYTE_STEP
    config = CkConfig(
        *(target, problem.direction, dtype),
        rank=max(problem.window.rank, 2),
        tile=(_SIDE, _SIDE, depth),
        warp_tile=target.matrix_tiles[dtype.name][0],
        pipeline=pipeline if problem.direction == "forward" or pipeline != "compv4" else "compv3",
    )
    return with_vectors_dividing(config, (loaded, MAX_VECTOR_BYTES, stored))


def _other_shapes(gemm: Gemm, usual: CkConfig) -> Iterator[Shape]:
    """Those that the problem can fill."""
    problem, depth = gemm.problem, usual.tile[2]
    row_bytes = depth * problem.dtype.size

    def shape(m: int, n: int, steps: int = 1, waves: tuple[int, int] = (2, 2)) -> Shape:
        return Shape(m, n, steps * row_bytes, waves, usual.pipeline)

    if problem.direction == "forward" and not padding.is_stem(problem):
        # Few rows leave units idle, and then the waits of the steps are all that takes time.
        yield shape(16, _SIDE, waves=(1, 4))
        if gemm.taps * gemm.reduced_channels > 3 * depth:
            yield shape(16, _SIDE, steps=2, waves=(1, 4))
    is_tall = problem.direction != "backward_weight" or gemm.channels[1] > _SIDE
    is_wide = gemm.columns > _SIDE
    if is_wide:
        yield shape(_SIDE, 2 * _SIDE)
    if is_tall:
        yield shape(2 * _SIDE, 2 * _SIDE if is_wide else _SIDE)


def _merging_config(gemm: Gemm, target: Target, pipeline: Pipeline) -> CkConfig | None:
    """For groups that fill whole vectors together, or else most of a narrow tile."""
    count = groups_to_fill(gemm.problem, MERGED_CHANNELS)
    if count == 1:
        return None
    product = gemm.merged(count)
    config = _usual_config(product, target, pipeline)
    gains_vectors = 1 in _usual_config(gemm, target, pipeline).vector_sizes
    fills_tile = max(product.channels) > MERGED_CHANNELS // 2
    if 1 in config.vector_sizes or not (gains_vectors or fills_tile):
        return None
    config, depth = replace(config, merged_groups=count), config.tile[2]
    if gemm.problem.direction != "backward_weight":
        # Two rows for each lane of a wave: with more, a Radeon spills registers.
        tile = 2 * target.wave_size, MERGED_CHANNELS, depth
        config = replace(config, tile=tile, waves=(4, 1, 1))
        return with_vectors_dividing(config, config.vector_sizes) if config.is_quantized else config
    # A store stays in one group. Four sums fill its 16 bytes.
    vector_sizes = (*config.vector_sizes[:2], 1 if gemm.channels[0] % 4 else 4)
    tile = MERGED_CHANNELS, 128, depth
    return replace(config, tile=tile, waves=(1, 4, 1), vector_sizes=vector_sizes)
