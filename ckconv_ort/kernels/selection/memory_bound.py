"""The kernels of the ops that memory bounds, for which there is nothing to choose."""

from dataclasses import replace

from ckconv_ort import ops
from ckconv_ort.kernels.plan.launch import Variant
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import elementwise, images, moves, rows, statistics
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.ops import FlattenProblem, GlobalAverageProblem, LayoutProblem, PoolProblem, Problem


def variants(problem: Problem, target: Target, may_be_huge: bool) -> list[Variant]:
    """Together they run any size. An op that moves no data has none."""
    narrow = _variants(problem, target, Constants())
    if narrow and (narrow[-1].conditions or may_be_huge):
        return [*narrow, replace(_variants(problem, target, Constants(wide=True))[-1], wide=True)]
    return narrow


def _variants(problem: Problem, target: Target, base: Constants) -> list[Variant]:
    match problem:
        case PoolProblem():
            return [Variant((images.pool(problem, target, base),))]
        case GlobalAverageProblem():
            return statistics.global_average(problem, target, base)
        case LayoutProblem():
            return [Variant((images.layout(problem, target, base),))]
        case FlattenProblem():
            return []
    return _tensor_variants(problem, target, base)


def _tensor_variants(problem: Problem, target: Target, base: Constants) -> list[Variant]:
    match problem:
        case ops.ElementwiseProblem():
            return [elementwise.variant(problem, target, base)]
        case ops.ReduceMeanProblem():
            return statistics.reduce_mean(problem, target, base)
        case ops.RowReductionProblem():
            return rows.variants(problem, target, base)
        case ops.GroupNormProblem():
            return [statistics.group_norm(problem, target, base)]
        case ops.LayerNormProblem():
            launch = statistics.layer_norm(problem, target, base)
        case ops.ConcatProblem():
            launch = moves.concat(problem, target, base)
        case ops.SliceProblem():
            launch = moves.slice_(problem, target, base)
        case ops.PadProblem():
            launch = moves.pad(problem, target, base)
        case ops.TransposeProblem():
            launch = moves.transpose(problem, target, base)
        case ops.ResizeProblem():
            launch = moves.resize(problem, target, base)
        case ops.ReshapeProblem():
            return []
    return [Variant((launch,))]
