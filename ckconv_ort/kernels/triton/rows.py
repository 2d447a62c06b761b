"""The launches of `CkReduceRows`."""

from ckconv_ort.kernels.plan.launch import Variant, tensors_of
from ckconv_ort.kernels.plan.sizes import ONE, around, grid_of, sizes_of
from ckconv_ort.kernels.triton.constants import Tile, of_expression, side_for
from ckconv_ort.kernels.triton.kernel import Fixed, Launcher
from ckconv_ort.kernels.triton.vectors import with_divisor
from ckconv_ort.ops.expression import Reduction
from ckconv_ort.ops.rows import RowReductionProblem, Varies

_SMALLEST_TILE, _LARGEST_TILE = 1024, 8192
_COLUMNS = 32
# The tiles for rows of unknown length. The first ones serve the rows that fit them.
_DEPTHS = 32, 256, 2048


def variants(problem: RowReductionProblem, launch: Launcher) -> list[Variant]:
    """One launch each, in which a program takes whole rows."""
    outer, length, inner = around(sizes_of("x0", problem.shapes[0]), problem.axes)
    columns, variations = side_for(inner.fixed, _COLUMNS), problem.variations()
    launch, (*inputs, y) = launch.knowing(**of_expression(problem.expression)), tensors_of(problem)
    scalars = (
        outer,
        # The reduced axis matters to vectors only if it is the last.
        with_divisor(length, inputs[0]) if inner == ONE else length,
        with_divisor(inner, inputs[0]),
        tuple(Fixed(varies is Varies.along_row) for varies in variations[: len(inputs)]),
        tuple(Fixed(isinstance(step.operator, Reduction)) for step in problem.expression),
        Fixed(variations[-1] is Varies.everywhere),
    )

    def variant(depth: int, fits: bool) -> Variant:
        elements = depth * columns
        tile = Tile(max(_SMALLEST_TILE // elements, 1), columns, depth, 8 if elements > 2048 else 4)
        grid = grid_of((outer, tile.rows), (inner, columns))
        only = launch("rows.reduce_rows", tile, grid, y, tuple(inputs), *scalars, Fixed(fits))
        return Variant((only,), conditions=(length <= depth,) if fits and length.terms else ())

    if length.fixed is not None:
        depth = side_for(max(length.fixed, 1), _LARGEST_TILE // columns)
        fits = length.fixed <= depth
        # A loop holds its running totals too, and so takes half as much at a time.
        return [variant(depth if fits else depth // 2, fits)]
    depths = [depth for depth in _DEPTHS if depth * columns <= _LARGEST_TILE]
    return [*(variant(depth, True) for depth in depths[:-1]), variant(depths[-1], False)]
