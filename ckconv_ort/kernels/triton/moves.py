"""The launches of the ops that move elements."""

from dataclasses import replace

from ckconv_ort import ops
from ckconv_ort.kernels.plan.copying import (
    Axis,
    Joining,
    Turn,
    copied_axes,
    in_vectors_of,
    run_lengths,
)
from ckconv_ort.kernels.plan.launch import Launch, tensors_of
from ckconv_ort.kernels.plan.sizes import ONE, Size, grid_of, product, side_for
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.kernels.triton.kernel import Argument, Fixed, Launcher
from ckconv_ort.kernels.triton.vectors import (
    MOST_MOVED,
    Vectors,
    float_bits,
    requantizations,
    with_divisor,
)

# A concatenation is filled up with empty inputs to one of these counts, so few kernels serve all.
_CONCAT_INPUTS = (2, 8, ops.MAX_CONCAT_INPUTS)
_TRANSPOSE_ELEMENTS = 4096


def copy(problem: ops.Problem, launch: Launcher) -> Launch:
    axes = copied_axes(problem, launch.constants.wide)
    vectors = Vectors(problem, *run_lengths(axes), most=MOST_MOVED)
    counted = in_vectors_of(axes, vectors.width)

    def spelled(axis: Axis) -> Argument:
        stride = Fixed(1) if axis.x_stride == ONE else axis.x_stride
        return axis.x_size, stride, axis.start, axis.step

    y, kinds = [axis.size for axis in axes], tuple(Fixed(axis.kind) for axis in axes)
    fill = float_bits(getattr(problem, "fill", 0.0))
    scalars = *vectors.walk(y), tuple(map(spelled, counted)), kinds, fill
    return launch("moves.gather", vectors.tile, vectors.grid(y), *vectors.tensors, *scalars)


def transpose(problem: ops.TransposeProblem, launch: Launcher) -> Launch:
    if not (turn := Turn.of(copied_axes(problem, launch.constants.wide))):
        return copy(problem, launch)
    ((x_last, its_stride), y_last, others), (x, y) = turn, tensors_of(problem)

    depth = side_for(x_last.size.fixed, _TRANSPOSE_ELEMENTS // side_for(y_last.size.fixed, 64))
    columns = side_for(y_last.size.fixed, _TRANSPOSE_ELEMENTS // depth)
    tile = Tile(_TRANSPOSE_ELEMENTS // (depth * columns), columns, depth)
    count = product(axis.size for axis, _ in others)
    tiles = (count, tile.rows), (x_last.size, depth), (y_last.size, columns)

    def hinted(*sizes: Size) -> Argument:
        return tuple(with_divisor(size, x) for size in sizes)

    scalars = (
        hinted(x_last.size, its_stride),
        hinted(y_last.size, y_last.x_stride),
        count,
        tuple(axis.size for axis, _ in others[1:]),
        tuple(hinted(axis.x_stride, y_stride) for axis, y_stride in others),
    )
    return launch("moves.transpose", tile, grid_of(*tiles), x, y, *scalars)


def concat(problem: ops.ConcatProblem, launch: Launcher) -> Launch:
    rows, widths, y_width = joining = Joining.of(problem)
    vectors, count = Vectors(problem, *joining.run_lengths, most=MOST_MOVED), len(widths)
    slots = next(slots for slots in _CONCAT_INPUTS if slots >= count)
    *inputs, result = vectors.tensors
    inputs += [replace(result, present=False)] * (slots - count)
    widths += [Size(0)] * (slots - count)
    scalars = tuple(width // vectors.width for width in widths), rows, y_width // vectors.width
    numbers = requantizations(problem)
    numbers += numbers[-1:] * (slots - count)
    # Each input may end in a tile that is not full.
    grid = vectors.grid([rows, y_width])[0] + (count - 1), 1, 1
    return launch("moves.concat", vectors.tile, grid, result, tuple(inputs), *scalars, (*numbers,))
