"""The launches of `CkCastIntegers` and `CkRange`."""

from ckconv_ort import ops
from ckconv_ort.kernels.plan.launch import Launch, Variant
from ckconv_ort.kernels.plan.sizes import sizes_of
from ckconv_ort.kernels.triton import elementwise
from ckconv_ort.kernels.triton.kernel import Launcher
from ckconv_ort.kernels.triton.vectors import Vectors


def cast(problem: ops.IntegerCastProblem, launch: Launcher) -> list[Variant]:
    return elementwise.variants(problem.as_elementwise, launch)


def range_(problem: ops.RangeProblem, launch: Launcher) -> Launch:
    y, vectors = sizes_of("y", problem.result_shape), Vectors(problem, 1)
    return launch("integers.count_up", vectors.tile, vectors.grid(y), *vectors.tensors, *y)
