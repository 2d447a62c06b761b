"""The launches of the ops that move elements, or make them from nothing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, get_args

from ckconv_ort import ops
from ckconv_ort.kernels.plan import copying, picking
from ckconv_ort.kernels.plan.launch import NULL, Integer, Launch, Variant, tensors_of
from ckconv_ort.kernels.plan.picking import ZERO
from ckconv_ort.kernels.plan.sizes import BATCH, IN_PIXELS, ONE, Size, grid_of, product, sizes_of
from ckconv_ort.kernels.primitives.arguments import Field, filled, in_vectors, typed
from ckconv_ort.kernels.primitives.kernel import THREADS, Form, Primitive
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops.declaration import MAX_RANK

COPY = Primitive("copies.h", "Copy", (("int32_t",), ("int64_t",)))
CONCAT, LOOK_UP, FILL = (Primitive("copies.h", struct) for struct in ("Concat", "LookUp", "Fill"))
TRANSPOSE = Primitive("transpose.h", "Transpose")
_TILE_SIDE, _COPIED_AT_ONCE = 64, 4
# With a shorter last axis a tile is mostly empty, and the cache serves a plain copy well.
_SHORTEST_TILED_AXIS = 8


class Walk(NamedTuple):
    """Each thread takes `rounds` vectors of the result."""

    width: int
    rounds: int = 1

    def launch(
        self, primitive: Primitive, target: Target, count: Size, *fields: Field, form: Form = ()
    ) -> Launch:
        vectors = count // self.width
        grid = grid_of((vectors, THREADS * self.rounds))
        return primitive.launch(target, form, grid, (vectors, self.width, self.rounds), *fields)


# A grid has fewer threads than a huge tensor has elements.
_ANY = Walk(1, rounds=16)


def in_walks(
    problem: ops.Problem, lengths: Sequence[int], launch: Callable[[Walk], Launch]
) -> list[Variant]:
    vectors = Walk(math.gcd(16 // tensors_of(problem)[-1].dtype.size, *lengths))
    return [Variant((launch(vectors),)), Variant((launch(_ANY),), wide=True)]


def copy(problem: ops.Problem, target: Target) -> list[Variant]:
    def launch(walk: Walk) -> Launch:
        return _copy(problem, target, copying.copied_axes(problem, walk is _ANY), walk)

    return in_walks(problem, copying.run_lengths(copying.copied_axes(problem, False)), launch)


def transpose(problem: ops.TransposeProblem, target: Target) -> list[Variant]:
    return _tiled(problem, target, copying.copied_axes(problem, True)) or copy(problem, target)


def layout(problem: ops.LayoutProblem, target: Target) -> list[Variant]:
    image = IN_PIXELS, Size(problem.channels)
    images, first, last = copying.unchanged_axes(
        [BATCH, *(image[::-1] if problem.to_channels_last else image)]
    )
    axes = copying.merged([images, last, first])
    return _tiled(problem, target, axes) or in_walks(
        problem, [1], lambda walk: _copy(problem, target, axes, walk)
    )


def concat(problem: ops.ConcatProblem, target: Target) -> list[Variant]:
    rows, widths, y_width = joining = copying.Joining.of(problem)

    def launch(walk: Walk) -> Launch:
        *x, y = tensors_of(problem, walk.width)
        inputs = [(each, width // walk.width) for each, width in zip(x, widths, strict=True)]
        fields = typed(y), y_width // walk.width, len(x)
        slots = filled(inputs, ops.MAX_CONCAT_INPUTS, (NULL, ZERO))
        return walk.launch(CONCAT, target, rows * y_width, *fields, slots)

    return in_walks(problem, joining.run_lengths, launch)


def look_up(problem: ops.IndexedProblem, target: Target) -> list[Variant]:
    picks = picking.picking(problem)

    def launch(walk: Walk) -> Launch:
        width, (x, indices, y) = walk.width, tensors_of(problem, walk.width)
        *outer, last = axes = picks.axes(width)
        counted = *outer, last._replace(size=last.size // width)
        spelled = [(size, stride // width, index_stride) for size, stride, index_stride in counted]
        picked = [(size, stride // width) for size, stride in picks.picked]
        tensors, count = (x, in_vectors(indices, 1), typed(y)), product(a.size for a in axes)
        arrays = filled(spelled, MAX_RANK, (ZERO,) * 3), filled(picked, MAX_RANK, (ZERO,) * 2)
        return walk.launch(LOOK_UP, target, count, *tensors, len(spelled), len(picked), *arrays)

    return in_walks(problem, [picks.inner.factor], launch)


def fill(problem: ops.FillProblem | ops.RangeProblem, target: Target) -> list[Variant]:
    count, (y,) = product(sizes_of("y", problem.result_shape)), tensors_of(problem, 1)
    is_range = isinstance(problem, ops.RangeProblem)
    fields = typed(y), 0.0 if is_range else Integer(Size.named("x0.0")), is_range
    return in_walks(problem, [1], lambda walk: walk.launch(FILL, target, count, *fields))


def _copy(problem: ops.Problem, target: Target, axes: list[copying.Axis], walk: Walk) -> Launch:
    def spelled(axis: copying.Axis) -> Field:
        start = Integer(axis.start) if isinstance(axis.start, Size) else axis.start
        kind = get_args(copying.Kind).index(axis.kind)
        sizes = axis.size, axis.x_size, axis.x_stride
        return *(sizes if is_wide else map(Integer, sizes)), start, axis.step, kind

    is_wide, (*outer, last) = walk is _ANY, copying.in_vectors_of(axes, walk.width)
    walk = walk._replace(rounds=max(walk.rounds, _COPIED_AT_ONCE))
    counted = [*outer, replace(last, size=last.size // walk.width)]
    x, y = map(typed, tensors_of(problem, walk.width))
    array = filled([*map(spelled, counted)], MAX_RANK, spelled(copying.Axis(ONE, ONE, ONE)))
    fields = x, y, float(getattr(problem, "fill", 0)), len(axes), array
    form, count = ("int64_t" if is_wide else "int32_t",), product(axis.size for axis in axes)
    return walk.launch(COPY, target, count, *fields, form=form)


def _tiled(problem: ops.Problem, target: Target, axes: list[copying.Axis]) -> list[Variant]:
    """Empty, where a plain copy serves better."""
    if not (turn := copying.Turn.of(axes)):
        return []
    (x_last, its_stride), y_last, others = turn
    sizes = x_last.size, y_last.size
    if any(size.fixed is not None and size.fixed < _SHORTEST_TILED_AXIS for size in sizes):
        return []
    grid = grid_of(
        *((size, _TILE_SIDE) for size in sizes), (product(axis.size for axis, _ in others), 1)
    )
    strides = [(axis.size, axis.x_stride, y_stride) for axis, y_stride in others]
    tensors = tensors_of(problem, 1)  # Bytes of any type pass unchanged as uint8.
    x, y = (typed(replace(t, dtype=ops.DType.uint8) if t.dtype.size == 1 else t) for t in tensors)
    lasts = (x_last.size, ONE, its_stride), (y_last.size, y_last.x_stride, ONE)
    array = filled(strides, MAX_RANK - 2, (ZERO,) * 3)
    launch = TRANSPOSE.launch(target, (), grid, x, y, *lasts, len(others), array)
    # A dynamic last axis may turn out so short that the tiles outnumber a grid's workgroups.
    long_enough = tuple(size >= _SHORTEST_TILED_AXIS for size in sizes if size.fixed is None)
    plain = in_walks(problem, [1], lambda walk: _copy(problem, target, axes, walk))
    return [Variant((launch,), conditions=long_enough), *plain]


PLANNERS: dict[type[ops.Problem], Callable[[Any, Target], list[Variant]]] = {
    **dict.fromkeys((ops.SliceProblem, ops.SliceByProblem, ops.SelectProblem), copy),
    **dict.fromkeys((ops.PadProblem, ops.PadByProblem, ops.ExpandProblem, ops.TileProblem), copy),
    **dict.fromkeys((ops.GatherProblem, ops.GatherElementsProblem, ops.GatherNDProblem), look_up),
    **dict.fromkeys((ops.FillProblem, ops.RangeProblem), fill),
    ops.TransposeProblem: transpose,
    ops.LayoutProblem: layout,
    ops.ConcatProblem: concat,
}
