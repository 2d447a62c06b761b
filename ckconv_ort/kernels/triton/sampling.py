"""The launches of the ops that interpolate: the resizes and `CkGridSample`."""

from dataclasses import replace

from ckconv_ort.kernels.plan.launch import Launch, tensors_of
from ckconv_ort.kernels.plan.sizes import Size, product, sizes_of
from ckconv_ort.kernels.triton.kernel import Argument, Fixed, Launcher
from ckconv_ort.kernels.triton.vectors import MOST_MOVED, Vectors, float_bits
from ckconv_ort.ops import CubicResizeProblem, GridSampleProblem, ResizeProblem

_TAPS_ON_AN_AXIS = {"nearest": 1, "linear": 2, "cubic": 4}
_LOADS_IN_FLIGHT = 16  # Of one lane. More would take too many registers.


def resize(problem: ResizeProblem, launch: Launcher) -> Launch:
    vectors, y, scalars = _resizing(problem)
    rounding = Fixed("linear" if problem.mode == "linear" else problem.nearest_mode)
    return launch(
        "resize.resize", vectors.tile, vectors.grid(y), *vectors.tensors, *scalars, rounding
    )


def cubic_resize(problem: CubicResizeProblem, launch: Launcher) -> Launch:
    vectors, y, scalars = _resizing(problem)
    _limit_loads(vectors, _TAPS_ON_AN_AXIS["cubic"] ** 2, launch)
    scalars += float_bits(problem.cubic_coeff_a), Fixed(problem.exclude_outside)
    return launch("resize.cubic", vectors.tile, vectors.grid(y), *vectors.tensors, *scalars)


def grid_sample(problem: GridSampleProblem, launch: Launcher) -> Launch:
    batch, *image, channels = sizes_of("x0", problem.shapes[0])
    y = [batch, product(sizes_of("x1", problem.shapes[1])[1:-1]), channels]
    vectors = Vectors(problem, channels.factor)
    _limit_loads(vectors, _TAPS_ON_AN_AXIS[problem.mode] ** len(image), launch)
    x, _, result = vectors.tensors
    # The caller may have bound the grid, so it is not taken to be aligned.
    tensors = x, tensors_of(problem, 1)[1], result
    method = map(Fixed, (problem.mode, problem.padding_mode, problem.align_corners))
    arguments: tuple[Argument, ...] = (*tensors, *vectors.walk(y), tuple(image), *method)
    return launch("grid_sample.sample", vectors.tile, vectors.grid(y), *arguments, contracts=False)


def _resizing(
    problem: ResizeProblem | CubicResizeProblem,
) -> tuple[Vectors, list[Size], tuple[Argument, ...]]:
    """The vectors, the sizes of the result, and the arguments that both kernels start with."""
    first, *image, last = sizes_of("x0", problem.shape)
    y = [first, *sizes_of("y", (-1,) * len(problem.shape))[1:-1], last]
    vectors = Vectors(problem, last.factor, most=MOST_MOVED)
    scale_bits = tuple(map(float_bits, problem.scales[1:-1] or [0.0] * len(image)))
    return vectors, y, (*vectors.walk(y), tuple(image), scale_bits, Fixed(problem.coordinates))


def _limit_loads(vectors: Vectors, taps: int, launch: Launcher) -> None:
    most = vectors.tile.warps * launch.target.wave_size * max(_LOADS_IN_FLIGHT // taps, 1)
    vectors.tile = replace(vectors.tile, rows=min(vectors.tile.rows, most))
