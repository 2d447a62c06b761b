"""Whether a valid CK Tile config can run a convolution."""

import math

from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.ck.limits import MAX_VECTOR_BYTES, target_fault
from ckconv_ort.kernels.ck.merging import copy_fits, may_merge
from ckconv_ort.kernels.plan import padding
from ckconv_ort.kernels.plan.choices import MAX_SPLIT_K
from ckconv_ort.kernels.plan.gemm import Gemm
from ckconv_ort.kernels.plan.launch import MAX_NARROW_BYTES
from ckconv_ort.kernels.plan.sizes import Condition, ceil_div
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops import ConvProblem, DType
from ckconv_ort.ops.workload import Workload

_MAX_GRID_Y_OR_Z = 65535


def matrix_type(problem: ConvProblem) -> DType:
    """The `dtype` of its configs."""
    return Gemm(problem).factors[1].dtype


def why_no_ck(problem: ConvProblem, target: Target) -> str | None:
    """Why no config at all can run `problem`."""
    if fault := target_fault(target, matrix_type(problem)):
        return fault.reason
    if not copy_fits(problem, 1):
        return "the packed weights reach 2 GiB, past CK Tile's 32-bit offsets"
    if problem.tf32 and target.has_tf32:
        return "CK Tile has no tf32"
    if max(problem.groups, Gemm(problem).phases * MAX_SPLIT_K) > _MAX_GRID_Y_OR_Z:
        return "it has more groups or stride phases than a grid holds"
    return None


def mismatch(config: CkConfig, problem: ConvProblem) -> str | None:
    """Why `config` cannot run `problem` at any size."""
    if config.direction != problem.direction:
        return f"it is for {config.direction}, not {problem.direction}"
    if config.dtype is not (dtype := matrix_type(problem)):
        return f"it is for {config.dtype.name}, not {dtype.name}"
    if max(config.rank, 2) != max(problem.window.rank, 2):
        return f"it is for rank {config.rank}, not {problem.window.rank}"
    if config.pointwise and not problem.is_pointwise:
        return "it is for 1x1 filters with no stride and no padding"
    if problem.groups % config.merged_groups:
        return f"it merges {config.merged_groups} groups, which does not divide {problem.groups}"
    if config.merged_groups > 1 and not copy_fits(problem, config.merged_groups):
        return "the merged groups' weights reach 2 GiB, past CK Tile's 32-bit offsets"
    if config.merged_groups > 1 and not may_merge(problem):
        return "it merges groups, whose weights have zero points"
    problem = widened(problem, config)
    return (
        why_no_ck(problem, config.target)
        or _vector_mismatch(config, problem)
        or _padding_mismatch(config, problem)
    )


def size_mismatch(config: CkConfig, workload: Workload) -> str | None:
    """Why a config that suits the problem cannot run these sizes."""
    problem = widened(workload.problem, config)
    x = math.prod(workload.in_image) * problem.in_channels
    y = math.prod(workload.out_image) * problem.out_channels
    largest = max(x, y, workload.weights) * problem.dtype.size
    if config.is_quantized:
        like_result = (each for each in (*problem.inputs[1:], *problem.outputs) if each.batched)
        widest = max(DType(int(each.type)).size for each in like_result)
        largest = max(largest, (x if problem.transposition else y) * widest)
    if largest > MAX_NARROW_BYTES:
        return "one image or the weights reach 2 GiB, past CK Tile's 32-bit offsets"
    if config.padding[0] or problem.direction == "backward_weight":
        return None
    rows = workload.rows
    if problem.direction == "backward_data":
        rows = workload.batch * math.prod(map(ceil_div, workload.in_image, problem.window.strides))
    return _ragged("M", rows, config.tile[0])


def size_conditions(config: CkConfig, problem: ConvProblem) -> tuple[Condition, ...]:
    """What a run's sizes must meet."""
    if config.padding[0] or problem.direction == "backward_weight":
        return ()
    rows, side = Gemm(problem).rows, config.tile[0]
    return ((rows.in_tiles(side) * side).equals(rows),)


def widened(problem: ConvProblem, config: CkConfig) -> ConvProblem:
    """The problem that the kernel is given, where the input is padded to whole vectors."""
    if config.is_quantized:
        # Only a stem, whose pixels it reads where they lie.
        loads_pixels = config.vector_sizes[0] == padding.STEM_CHANNELS and padding.is_stem(problem)
        return padding.padded(problem, padding.STEM_CHANNELS) if loads_pixels else problem
    return padding.padded(problem, max(config.vector_sizes[:2]))


def vector_channels(config: CkConfig, problem: ConvProblem) -> tuple[int, int, int]:
    """The runs of neighbouring elements in A, B and C, which their vectors must divide."""
    c, k = Gemm(problem).merged(config.merged_groups).channels
    if config.is_quantized:
        reduced, written = (c, k) if problem.direction == "forward" else (k, c)
        return reduced, MAX_VECTOR_BYTES, written  # B's rows are packed to whole vectors.
    if problem.direction == "backward_weight":
        return k, c, Gemm(problem).channels[0]
    return (c, c, k) if problem.direction == "forward" else (k, c, c)


def _vector_mismatch(config: CkConfig, problem: ConvProblem) -> str | None:
    runs = vector_channels(config, problem)
    for operand, size, channels in zip("ABC", config.vector_sizes, runs, strict=True):
        if channels % size:
            return f"{operand}'s vector of {size} does not divide a group's {channels} channels"
    return None


def _padding_mismatch(config: CkConfig, problem: ConvProblem) -> str | None:
    gemm, (m, n, k) = Gemm(problem).merged(config.merged_groups), config.tile
    pad_m, pad_n, pad_k = config.padding
    fixed_rows = problem.direction == "backward_weight"
    if not pad_m and fixed_rows and (reason := _ragged("M", gemm.channels[1], m)):
        return reason
    if not pad_n and (reason := _ragged("N", gemm.columns, n)):
        return reason
    if pad_k:
        return None
    depth, (multiple, least) = gemm.taps * gemm.reduced_channels, loop_steps(config)
    if not fills_loop(config, gemm, 1):
        return (
            f"K is not padded, so {config.pipeline} needs a multiple of {multiple * k} "
            f"from {least * k} on, not {depth}"
        )
    return None


def fills_loop(config: CkConfig, gemm: Gemm, splits: int) -> bool:
    """Whether the pipeline reads no tile past the end of any part of a forward reduction."""
    steps, rest = divmod(gemm.taps * gemm.reduced_channels, config.tile[2])
    multiple, least = loop_steps(config)
    part = ceil_div(steps, splits)  # As BlockGemm cuts it.
    last = steps - part * (splits - 1)
    return not (rest or part % multiple or last % multiple) and last >= least


def loop_steps(config: CkConfig) -> tuple[int, int]:
    """The steps that a pipeline takes at a time, and at least. Padding makes up any lack."""
    if config.pipeline == "compv3":
        return 1, 1
    stages = 2
    if config.pipeline == "mem":
        # CK prefetches as many steps as keep 32 KiB in flight on a compute unit.
        in_flight = 32768 // max(4 // math.prod(config.waves), 1)
        stages = min(max(ceil_div(in_flight, config.step_bytes), 2), 8)
    return stages, 2 * stages


def _ragged(axis: str, length: int, side: int) -> str | None:
    if length % side == 0:
        return None
    return f"{axis} is not padded, and the tile's {side} does not divide {length}"
