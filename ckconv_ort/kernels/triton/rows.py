"""The launches of `CkReduceRows`."""

from dataclasses import replace

from ckconv_ort.kernels.plan.launch import Launch, Variant, scratch_of, tensors_of
from ckconv_ort.kernels.plan.sizes import ONE, Size, side_for
from ckconv_ort.kernels.triton.constants import of_expression
from ckconv_ort.kernels.triton.kernel import Fixed, Launcher
from ckconv_ort.kernels.triton.row_tiles import Rows
from ckconv_ort.ops.expression import Reduction
from ckconv_ort.ops.rows import RowReductionProblem, Varies

_LARGEST_TILE = 8192
# The tiles for rows of unknown length. The first ones serve the rows that fit them.
_DEPTHS = 32, 256, 2048


def variants(problem: RowReductionProblem, launch: Launcher) -> list[Variant]:
    """One launch in which a program takes whole rows, or one for each pass over their parts."""
    rows, variations = Rows.of(problem.shapes[0], problem.axes), problem.variations()
    launch, (*inputs, y) = launch.knowing(**of_expression(problem.expression)), tensors_of(problem)
    reduces = [isinstance(step.operator, Reduction) for step in problem.expression]
    keeps_rows, scratch = variations[-1] is Varies.everywhere, scratch_of(problem)
    arguments = (
        y,
        tuple(inputs),
        *rows.sizes(inputs[0]),
        tuple(Fixed(varies is Varies.along_row) for varies in variations[: len(inputs)]),
        tuple(map(Fixed, reduces)),
        Fixed(keeps_rows),
    )

    def whole(depth: int, fits: bool) -> Variant:
        tile = rows.tile(depth)
        return Variant(
            (launch("rows.reduce_rows", tile, rows.grid(tile), *arguments, Fixed(fits)),)
        )

    def in_parts(parts: Size) -> Variant:
        def up_to(stop: int, shares: Size) -> Launch:
            own = scratch, parts, shares, Fixed(rows.most_parts), Fixed(stop)
            grid = rows.grid(rows.part_tile, shares)
            return launch("rows.reduce_parts", rows.part_tile, grid, *arguments, *own)

        passes = [up_to(step, parts) for step, is_pass in enumerate(reduces) if is_pass]
        last = up_to(len(reduces), parts if keeps_rows else ONE)
        scratch_bytes = parts * rows.count * len(passes) * scratch.dtype.size
        return Variant((*passes, last), scratch_bytes=scratch_bytes)

    length = rows.length
    if length.fixed is not None:
        depth = side_for(max(length.fixed, 1), _LARGEST_TILE // rows.columns)
        if length.fixed <= depth:
            return [whole(depth, True)]
        # A loop holds its running totals too, and so takes half as much at a time.
        return rows.variants(launch.target, whole(depth // 2, False), in_parts)
    *short, long = (depth for depth in _DEPTHS if depth * rows.columns <= _LARGEST_TILE)
    fitting = (replace(whole(depth, True), conditions=(length <= depth,)) for depth in short)
    return [*fitting, *rows.variants(launch.target, whole(long, False), in_parts)]
