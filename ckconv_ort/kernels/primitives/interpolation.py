"""The launches of the resizes and of `CkGridSample`."""

import math
from collections.abc import Sequence
from typing import get_args

from ckconv_ort import ops
from ckconv_ort.kernels.plan.launch import NULL, Variant, tensors_of
from ckconv_ort.kernels.plan.sizes import ONE, Condition, Size, grid_of, product, sizes_of
from ckconv_ort.kernels.primitives.arguments import Field, in_vectors, typed
from ckconv_ort.kernels.primitives.kernel import THREADS, Primitive
from ckconv_ort.kernels.targets import Target
from ckconv_ort.ops.grid_sampling import Interpolation, Padding
from ckconv_ort.ops.resizing import Coordinates, NearestMode

_WIDTH, _SCALARS = 8, 4  # The channels that a thread takes at once, with vectors and without.
INTERPOLATE = Primitive(
    "interpolation.h",
    "Interpolate",
    tuple(
        (index, width, width == _WIDTH, is_cubic)
        for index, is_cubic in (("int32_t", False), ("int64_t", False), ("int64_t", True))
        for width in (_WIDTH, _SCALARS)
    ),
)
RESIZE_BYTES = Primitive("interpolation.h", "ResizeBytes", (("int32_t",), ("int64_t",)))

# Once the GPU is full, a thread takes several turns for one reckoning of its coordinates.
_MOST_TURNS, _LEAST_SPREAD, _SCALAR_TURNS = 4, 8, 2
_NO_RESIZING: Field = (0.0, 0.0, 0.0), 0, 0, 0.0, False
_NO_SAMPLING: Field = NULL, 0, False


def resize(problem: ops.ResizeProblem | ops.CubicResizeProblem, target: Target) -> list[Variant]:
    x, y = sizes_of("x0", problem.shape), sizes_of("y", (-1,) * len(problem.shape))
    scales = (0.0, 0.0, 0.0, *map(float, problem.scales[1:-1]))[-3:]
    method: tuple[Field, ...]
    if isinstance(problem, ops.CubicResizeProblem):
        mode, method = "cubic", (0, float(problem.cubic_coeff_a), problem.exclude_outside)
    else:
        mode, method = problem.mode, (get_args(NearestMode).index(problem.nearest_mode), 0.0, False)
    resizing = scales, get_args(Coordinates).index(problem.coordinates), *method
    return _variants(problem, target, x, y[1:-1], mode, resizing, _NO_SAMPLING)


def grid_sample(problem: ops.GridSampleProblem, target: Target) -> list[Variant]:
    x, points = sizes_of("x0", problem.shapes[0]), product(sizes_of("x1", problem.shapes[1])[1:-1])
    padding = get_args(Padding).index(problem.padding_mode)
    sampling = in_vectors(tensors_of(problem)[1], 1), padding, problem.align_corners
    return _variants(problem, target, x, [points], problem.mode, _NO_RESIZING, sampling)


def _variants(
    problem: ops.Problem,
    target: Target,
    sizes: Sequence[Size],
    result_image: Sequence[Size],
    mode: str,
    *method: Field,
) -> list[Variant]:
    (batch, *image, channels), (x, *_, y) = sizes, tensors_of(problem)
    pixels, are_bytes = batch * product(result_image), x.dtype is ops.DType.uint8
    images: list[Field] = [(ONE, ONE, *each)[-3:] for each in (image, result_image)]

    def variant(wide: bool, width: int, turns: int, *conditions: Condition) -> Variant:
        spread, has_vectors = channels.in_tiles(width * turns), width == _WIDTH or are_bytes
        form = "int64_t" if wide else "int32_t", width, has_vectors, mode == "cubic"
        launch = (RESIZE_BYTES if are_bytes else INTERPOLATE).launch(
            target,
            form[:1] if are_bytes else form,
            grid_of((pixels * spread, THREADS)),
            *(typed(in_vectors(each, width if has_vectors else 1)) for each in (x, y)),
            *(pixels * spread, spread, channels, *images),
            *(len(image), get_args(Interpolation).index(mode), *method),
        )
        return Variant((launch,), wide=wide, conditions=conditions)

    def fastest(wide: bool) -> list[Variant]:
        if are_bytes:
            return [variant(wide, math.gcd(channels.factor, 16), 1)]
        if channels.factor % _WIDTH:
            return [variant(wide, _SCALARS, _SCALAR_TURNS)]
        vectors = channels // _WIDTH
        if (turns := min(vectors.factor // _LEAST_SPREAD, _MOST_TURNS)) < 2:
            return [variant(wide, _WIDTH, 1)]
        fills = pixels * vectors >= turns * target.card.compute_units * target.unit_threads
        return [variant(wide, _WIDTH, turns, fills), variant(wide, _WIDTH, 1)]

    reflects = isinstance(problem, ops.GridSampleProblem) and problem.padding_mode == "reflection"
    narrow = fastest(False) if len(image) == 2 and mode != "cubic" and not reflects else []
    if are_bytes:
        unaligned = [] if channels.factor % 2 else [variant(True, 1, 1)]
    else:
        unaligned = [] if channels.factor % _WIDTH else [variant(True, _SCALARS, _SCALAR_TURNS)]
    return [*narrow, *fastest(True), *unaligned]


PLANNERS = {
    ops.CubicResizeProblem: resize,
    ops.GridSampleProblem: grid_sample,
    ops.ResizeProblem: resize,
}
