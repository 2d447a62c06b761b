"""The launches of `CkElementwise`, `CkSlicedElementwise` and `CkQuantizedElementwise`."""

from dataclasses import replace

from ckconv_ort.kernels.plan.broadcasting import Broadcast, broadcast
from ckconv_ort.kernels.plan.launch import Launch, Variant
from ckconv_ort.kernels.plan.sizes import ONE
from ckconv_ort.kernels.triton.constants import of_expression
from ckconv_ort.kernels.triton.kernel import Argument, Fixed, Launcher
from ckconv_ort.kernels.triton.vectors import Vectors, with_divisor
from ckconv_ort.ops import BYTES, ElementwiseProblem
from ckconv_ort.ops.expression import Quantizing, Standalone

# These take so many registers that a thread gets as few elements as it can.
_LONG = (Standalone.cos, Standalone.pow, Standalone.sin)
_MOST_THREADS = 256


def variants(problem: ElementwiseProblem, launch: Launcher) -> list[Variant]:
    axes = broadcast(problem, any_size=launch.constants.wide)
    return [Variant((_launch(problem, launch, axes),), conditions=axes.conditions)]


def _launch(problem: ElementwiseProblem, launch: Launcher, axes: Broadcast) -> Launch:
    vectors = Vectors(problem, *axes.lengths)
    reaches, input_sizes = [], []
    for sizes in axes.inputs:
        reaches.append(Fixed(reach := axes.reach(sizes)))
        counted = vectors.counted(sizes) if reach == "vectors" else sizes
        needed = counted if reach in ("vectors", "scalars") else []
        input_sizes.append(tuple(Fixed(1) if n == ONE else n for n in needed))
    *x, result = vectors.tensors
    arguments: tuple[Argument, ...]
    arguments = result, tuple(x), *vectors.walk(axes.y), tuple(input_sizes), tuple(reaches)
    types = tuple(tensor.dtype.name for tensor in x)
    launch = launch.knowing(**of_expression(problem.expression), operand_types=types)
    tile, grid, stored = vectors.tile, vectors.grid(axes.y), Fixed(problem.dtype.name)
    if any(step.operator in _LONG for step in problem.expression):
        tile = replace(tile, warps=_MOST_THREADS // launch.target.wave_size)
    function, arguments = "elementwise.elementwise", (*arguments, stored)
    if axes.offsets:
        function = "elementwise.of_slices"
        arguments += (tuple(map(with_divisor, axes.offsets, x)),)
    return launch(function, tile, grid, *arguments, contracts=not _magnifies_rounding(problem))


def _magnifies_rounding(problem: ElementwiseProblem) -> bool:
    """Then each step rounds as in the original. Contracted, a * b - floor(a * b) may be below 0."""
    has_jumps = any(isinstance(s.operator, Standalone | Quantizing) for s in problem.expression)
    return has_jumps or problem.dtype in BYTES
