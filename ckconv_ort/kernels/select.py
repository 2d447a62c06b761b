"""Which kernels run a problem on a target."""

from collections.abc import Collection
from dataclasses import replace

from ckconv_ort.kernels.ck import plan as ck
from ckconv_ort.kernels.launch import Variant
from ckconv_ort.kernels.targets import Target
from ckconv_ort.kernels.triton import plan as triton
from ckconv_ort.problem import (
    ConvProblem,
    FlattenProblem,
    GlobalAverageProblem,
    LayoutProblem,
    PoolProblem,
    Problem,
)


def select(
    problem: Problem, target: Target, expected_rows: Collection[int | None]
) -> list[Variant]:
    """The variants to build. Together they run any size.

    `expected_rows` holds batch times output pixels for each use, or None where that is unknown.
    Where all are known, the variants that none of them would pick are not worth compiling.
    """
    variants = _variants(problem, target)
    known = [rows for rows in expected_rows if rows is not None]
    if not variants or not known or len(known) < len(expected_rows):
        return variants
    picked = {
        next(v for v in variants if v.max_rows is None or rows <= v.max_rows) for rows in known
    }
    *first, last = (variant for variant in variants if variant in picked)
    return [*first, replace(last, max_rows=None)]


def _variants(problem: Problem, target: Target) -> list[Variant]:
    match problem:
        case ConvProblem() if 1 < problem.groups == problem.in_channels:
            launch = triton.depthwise_launch(problem, target)
        case ConvProblem() if ck.supports(problem, target):
            return ck.variants(problem, target)
        case ConvProblem():
            return triton.conv_variants(problem, target)
        case PoolProblem():
            launch = triton.pool_launch(problem, target)
        case GlobalAverageProblem():
            launch = triton.global_average_launch(problem, target)
        case LayoutProblem():
            launch = triton.layout_launch(problem, target)
        case FlattenProblem():
            return []
    return [Variant((launch,))]
