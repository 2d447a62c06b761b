"""The launches of the pools and of `CkMaxPoolGrad`."""

from typing import get_args

from ckconv_ort import ops
from ckconv_ort.kernels.plan.launch import Integer, Launch, Tensor, Variant, tensors_of, three_axes
from ckconv_ort.kernels.plan.sizes import (
    BATCH,
    IN_IMAGE,
    IN_PIXELS,
    OUT_IMAGE,
    PADS,
    ROWS,
    Grid,
    Size,
    grid_of,
)
from ckconv_ort.kernels.primitives.arguments import Field, in_vectors, typed
from ckconv_ort.kernels.primitives.kernel import THREADS, Primitive
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops.pooling import PoolKind

_ROUNDS = {8: 1, 1: 4}  # By width.
POOL = Primitive("pools.h", "Pool", tuple((width,) for width in _ROUNDS))
MAX_POOL_GRADIENT = Primitive("pools.h", "MaxPoolGradient", POOL.forms)

_KINDS = (*get_args(PoolKind), "winner")
_WINNERS = Tensor("scratch", ops.DType.uint8)


def pool(problem: ops.PoolProblem, target: Target) -> list[Variant]:
    x, y = tensors_of(problem)
    launches = (_pool(problem, target, width, x, y, problem.kind) for width in _widths(problem))
    return [Variant((launch,), wide=True) for launch in launches]


def max_pool_gradient(problem: ops.MaxPoolGradientProblem, target: Target) -> list[Variant]:
    forward, (dy, x, dx) = problem.forward, tensors_of(problem)

    def variant(width: int) -> Variant:
        grid, geometry = geometry_over(BATCH * IN_PIXELS, forward, width)
        tensors = typed(in_vectors(dy, width)), typed(in_vectors(dx, width)), _WINNERS
        launches = (
            _pool(forward, target, width, x, _WINNERS, "winner"),
            MAX_POOL_GRADIENT.launch(target, (width,), grid, *tensors, geometry),
        )
        return Variant(launches, scratch_bytes=ROWS * problem.channels, wide=True)

    return [*map(variant, _widths(forward))]


def _widths(problem: ops.PoolProblem) -> list[int]:
    return [width for width in _ROUNDS if problem.channels % width == 0]


def _pool(
    problem: ops.PoolProblem, target: Target, width: int, x: Tensor, y: Tensor, kind: str
) -> Launch:
    grid, geometry = geometry_over(ROWS, problem, width)
    tensors = typed(in_vectors(x, width)), typed(in_vectors(y, width))
    return POOL.launch(target, (width,), grid, *tensors, geometry, _KINDS.index(kind))


def geometry_over(pixels: Size, problem: ops.PoolProblem, width: int) -> tuple[Grid, Field]:
    """The grid and the `PoolGeometry` for a result of so many pixels."""
    window, vectors = problem.window, problem.channels // width
    sizes = (map(Integer, each) for each in (IN_IMAGE, OUT_IMAGE, PADS))
    steps = map(three_axes, (window.filter, window.strides, window.dilations))
    count, axes = pixels * vectors, zip(*sizes, *steps, strict=True)
    return grid_of((count, THREADS * _ROUNDS.get(width, 1))), (count, vectors, *axes)


PLANNERS = {ops.MaxPoolGradientProblem: max_pool_gradient, ops.PoolProblem: pool}
