"""The launches of `CkArgMax`, `CkArgMin` and `CkCumSum`."""

from ckconv_ort.kernels.plan.launch import Launch, Variant, scratch_of, tensors_of
from ckconv_ort.kernels.plan.sizes import ONE, Size
from ckconv_ort.kernels.triton.kernel import Fixed, Launcher
from ckconv_ort.kernels.triton.row_tiles import Rows
from ckconv_ort.ops import ArgExtremeProblem, CumSumProblem


def arg_extreme(problem: ArgExtremeProblem, launch: Launcher) -> list[Variant]:
    rows, (x, y) = Rows.of(problem.shape, (problem.axis,)), tensors_of(problem)
    sizes, scratch = rows.sizes(x), scratch_of(problem)
    order = Fixed(problem.is_min), Fixed(problem.select_last_index)

    def in_parts(parts: Size) -> Variant:
        tile, last = rows.part_tile, rows.tile(rows.most_parts)
        grid = rows.grid(tile, parts)
        launches = (
            launch("scans.extremes_of_parts", tile, grid, x, scratch, *sizes, parts, *order),
            launch("scans.place_among_parts", last, rows.grid(last), x, scratch, y, *sizes, parts),
        )
        return Variant(launches, scratch_bytes=parts * rows.count * 2 * scratch.dtype.size)

    tile = rows.looping_tile
    whole = launch("scans.place_of_extreme", tile, rows.grid(tile), x, y, *sizes, *order)
    return rows.variants(launch.target, Variant((whole,)), in_parts)


def cumulative_sum(problem: CumSumProblem, launch: Launcher) -> list[Variant]:
    rows, (x, y) = Rows.of(problem.shape, (problem.axis,)), tensors_of(problem)
    order = Fixed(problem.exclusive), Fixed(problem.reverse)

    def run(stage: str, parts: Size) -> Launch:
        is_split = stage != "whole"
        tile = rows.part_tile if is_split else rows.looping_tile
        tensors = x, y, scratch_of(problem, is_split)
        scalars = *rows.sizes(x), parts if is_split else Fixed(1), Fixed(stage), *order
        return launch("scans.running_sums", tile, rows.grid(tile, parts), *tensors, *scalars)

    def in_parts(parts: Size) -> Variant:
        scratch_bytes = parts * rows.count * scratch_of(problem).dtype.size
        return Variant((run("totals", parts), run("parts", parts)), scratch_bytes=scratch_bytes)

    return rows.variants(launch.target, Variant((run("whole", ONE),)), in_parts)
