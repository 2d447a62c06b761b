"""The kernels of the ops between convolutions, which have no configs to choose among."""

from collections.abc import Callable
from typing import Any

from ckconv_ort import ops
from ckconv_ort.kernels.plan.launch import Launch, Variant
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import (
    elementwise,
    images,
    integers,
    lookups,
    matrices,
    moves,
    recurrent,
    rows,
    sampling,
    scans,
    statistics,
    training,
)
from ckconv_ort.kernels.triton.constants import Constants
from ckconv_ort.kernels.triton.kernel import Launcher

_PLANNERS: dict[type[ops.Problem], Callable[[Any, Launcher], Launch | list[Variant]]] = {
    ops.ArgExtremeProblem: scans.arg_extreme,
    ops.AttentionProblem: matrices.attention,
    ops.BatchNormGradientProblem: training.batch_norm_gradient,
    ops.BatchNormProblem: training.batch_norm,
    ops.ConcatProblem: moves.concat,
    ops.CubicResizeProblem: sampling.cubic_resize,
    ops.CumSumProblem: scans.cumulative_sum,
    ops.DropoutMaskProblem: training.dropout_mask,
    ops.ElementwiseProblem: elementwise.variants,
    ops.ExpandProblem: moves.copy,
    ops.FillProblem: lookups.fill,
    ops.GatherElementsProblem: lookups.look_up,
    ops.GatherNDProblem: lookups.look_up,
    ops.GatherProblem: lookups.look_up,
    ops.GlobalAverageProblem: statistics.mean,
    ops.GridSampleProblem: sampling.grid_sample,
    ops.GroupNormProblem: statistics.group_norm,
    ops.GruProblem: recurrent.variants,
    ops.IntegerCastProblem: integers.cast,
    ops.LayerNormProblem: statistics.layer_norm,
    ops.LayoutProblem: images.layout,
    ops.LocalResponseNormProblem: statistics.local_response_norm,
    ops.LstmProblem: recurrent.variants,
    ops.MatMulProblem: matrices.matmul,
    ops.MaxPoolGradientProblem: training.max_pool_gradient,
    ops.OneHotProblem: training.one_hot,
    ops.PadByProblem: moves.copy,
    ops.PadProblem: moves.copy,
    ops.PoolProblem: images.pool,
    ops.QuantizedConcatProblem: moves.concat,
    ops.QuantizedElementwiseProblem: elementwise.variants,
    ops.QuantizedGlobalAverageProblem: statistics.mean,
    ops.QuantizedPoolProblem: images.pool_bytes,
    ops.RangeProblem: integers.range_,
    ops.ReduceMeanProblem: statistics.mean,
    ops.ResizeProblem: sampling.resize,
    ops.RowReductionProblem: rows.variants,
    ops.SelectProblem: moves.copy,
    ops.SliceByProblem: moves.copy,
    ops.SlicedElementwiseProblem: elementwise.variants,
    ops.SliceProblem: moves.copy,
    ops.TileProblem: moves.copy,
    ops.TransposeProblem: moves.transpose,
}


def variants(problem: ops.Problem, target: Target, base: Constants) -> list[Variant]:
    plan = _PLANNERS[type(problem)](problem, Launcher(target, base))
    return [Variant((plan,))] if isinstance(plan, Launch) else plan
