"""The launches of the pools and the concatenation of uint8 tensors."""

from typing import get_args

from ckconv_ort import ops
from ckconv_ort.kernels.plan.copying import Joining
from ckconv_ort.kernels.plan.launch import NULL, Launch, Variant, tensors_of
from ckconv_ort.kernels.plan.picking import ZERO
from ckconv_ort.kernels.plan.sizes import BATCH, IN_PIXELS, ROWS, Size, grid_of
from ckconv_ort.kernels.primitives.arguments import filled, typed
from ckconv_ort.kernels.primitives.copies import Walk, in_walks
from ckconv_ort.kernels.primitives.kernel import Primitive
from ckconv_ort.kernels.primitives.pools import geometry_over
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops.pooling import PoolKind
from ckconv_ort.ops.requantizing import Requantization

CONCAT = Primitive("requantizing.h", "QuantizedConcat")
POOL = Primitive("requantizing.h", "QuantizedPool", ((16,), (4,), (1,)))
# With 16 bytes a thread, most of a workgroup would have no pixel of a 7x7 image.
AVERAGE = Primitive("requantizing.h", "QuantizedAverage", ((8,), (1,)))
_AVERAGED_COLUMNS = 32


def concat(problem: ops.QuantizedConcatProblem, target: Target) -> list[Variant]:
    rows, widths, y_width = joining = Joining.of(problem)

    def launch(walk: Walk) -> Launch:
        *x, y = tensors_of(problem, walk.width)
        parts = zip(x, widths, problem.requantizations, strict=True)
        inputs = [(each, width // walk.width, r.x_zero, r.factor) for each, width, r in parts]
        fields = typed(y), y_width // walk.width, len(x), float(problem.zero_points[-1])
        slots = filled(inputs, ops.MAX_CONCAT_INPUTS, (NULL, ZERO, 0.0, 0.0))
        return walk.launch(CONCAT, target, rows * y_width, *fields, slots)

    return in_walks(problem, joining.run_lengths, launch)


def pool(problem: ops.QuantizedPoolProblem, target: Target) -> list[Variant]:
    (requantization,) = problem.requantizations or [Requantization(0.0, 1.0, 0.0)]
    method = get_args(PoolKind).index(problem.kind), requantization

    def launch(width: int) -> Launch:
        grid, geometry = geometry_over(ROWS, problem, width)
        return POOL.launch(target, (width,), grid, *tensors_of(problem, width), geometry, *method)

    return [Variant((launch(width),), wide=True) for width in _widths(POOL, problem.channels)]


def global_average(problem: ops.QuantizedGlobalAverageProblem, target: Target) -> list[Variant]:
    channels = Size(problem.channels)
    grid = grid_of((BATCH, 1), (channels, _AVERAGED_COLUMNS))

    def launch(width: int) -> Launch:
        x, y = tensors_of(problem, width)[0], tensors_of(problem, 1)[1]
        sizes = IN_PIXELS, channels
        return AVERAGE.launch(target, (width,), grid, x, y, *sizes, *problem.requantizations)

    return [Variant((launch(width),), wide=True) for width in _widths(AVERAGE, problem.channels)]


def _widths(primitive: Primitive, channels: int) -> list[int]:
    return [int(width) for (width,) in primitive.forms if channels % int(width) == 0]


PLANNERS = {
    ops.QuantizedConcatProblem: concat,
    ops.QuantizedGlobalAverageProblem: global_average,
    ops.QuantizedPoolProblem: pool,
}
