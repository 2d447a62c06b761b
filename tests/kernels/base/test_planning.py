"""A family's wheel serves any op: plans launch only its kernels, in a form that a pack can hold."""

import itertools
import random
from dataclasses import replace

import pytest
from kernels import (
    backward_cases,
    byte_cases,
    cases,
    indexing_cases,
    matrix_cases,
    quantized_cases,
    recurrent_cases,
    tensor_cases,
    training_cases,
)
from kernels.tensor_cases import BEFORE_START, END, RMS_NORM, SOFTMAX, in_type, program

from ckconv_ort import ops
from ckconv_ort.kernels.plan.launch import Tensor, kernels_of
from ckconv_ort.kernels.primitives import planning
from ckconv_ort.kernels.targets import TARGETS, find_target
from ckconv_ort.ops.declaration import MAX_RANK
from ckconv_ort.ops.expression import MAX_OPERANDS
from support.single_op import check

FAMILIES = sorted({each.family for each in TARGETS.values() if each.backend == "hip"})
QUICK_FAMILIES = "gfx10-3-generic", "gfx11-generic"  # Without CK Tile instances, and with them.
MOST_ARGUMENTS = 256  # The library's.
KINDS = 16
_GEOMETRY = "in_channels", "out_channels", "groups", "window", "direction", "transposition"

_SUM_OF_ALL = ", ".join(
    f"add {MAX_OPERANDS + n - 2 if n > 1 else 0} {n}" for n in range(1, MAX_OPERANDS)
)
_CROWDED = ops.Epilogue(
    True,
    expression=program(_SUM_OF_ALL),
    operands=(ops.OperandKind.full, ops.OperandKind.channel) * 7 + (ops.OperandKind.full,),
)
# With the most operands, inputs and axes that the ops allow.
LIMITS = {
    "elementwise": tensor_cases.elementwise(
        _SUM_OF_ALL,
        *(
            [-2 if n >> axis % 4 & 1 else 1 for axis in range(MAX_RANK)]
            for n in range(MAX_OPERANDS)
        ),
    ),
    "concat": tensor_cases.concat(2, *[(-2, 1, -3, 2, -1, 4)] * ops.MAX_CONCAT_INPUTS),
    "transpose": tensor_cases.transpose((-2, -9, -2, -3, -2, -8), (4, 2, 0, 5, 3, 1)),
    "gather": indexing_cases.indexed(ops.GatherNDProblem, (-2, 3) * 3, (2, -2) * 2 + (2, 6), 0),
    "dense": cases.conv((8, 16), (5, 4), (3, 3), epilogue=_CROWDED),
    "depthwise": cases.conv((8, 8), (5, 4), (3, 3), groups=8, epilogue=_CROWDED),
}


def partly_fixed(seed):
    """An op on a tensor whose axes are fixed or dynamic at random, and often have one element."""
    rng = random.Random(seed)
    rank = rng.randint(1, MAX_RANK)
    sizes = [rng.choice([1, 1, 2, 3]) for _ in range(rank)]
    for _ in range(2):
        sizes[rng.choice([-1, rng.randrange(rank)])] = rng.choice([1, 4, 8, 16, 33, 72])
    axis = rng.randrange(rank)
    span = tuple(range(axis, rng.randint(axis + 1, rank)))

    def declared(sizes):
        return tuple(rng.choice([size, size, -size]) for size in sizes)

    def broadcast():
        return declared([rng.choice([size, size, 1]) for size in sizes])

    def with_size(size):
        return declared([*sizes[:axis], size, *sizes[axis + 1 :]])

    def bounds(size):
        half = (size // 2, END, 1), (-(size // 2), END, 1), (0, size - size // 2, 1)
        return rng.choice([None, None, *half, (0, END, 2), (-1, BEFORE_START, -1)])

    def of_slices():
        length = rng.choice([1, 4, 8])
        starts = rng.choice([0, 1, 8]), rng.choice([0, 4])
        shapes = ([*x[:axis], 16, *x[axis + 1 :]] for x in (shape, broadcast()))
        return tensor_cases.of_slices("sub 0 1", axis, starts, length, *shapes)

    def repeated(kind):
        counts = [rng.choice([1, 2]) if kind is ops.TileProblem or n == 1 else 1 for n in sizes]
        result = [n * count for n, count in zip(shape, counts, strict=True)]
        given = counts if kind is ops.TileProblem else map(abs, result)
        return tensor_cases.repeat(kind, shape, tuple(given), result)

    shape, flags = declared(sizes), [rng.random() < 0.5 for _ in range(2)]
    pads = tuple(rng.choice([0, 0, 0, 1, 8 * (a % rank == rank - 1)]) for a in range(2 * rank))
    channels_last = (*shape[:-1], sizes[-1])
    makers = (
        lambda: tensor_cases.elementwise("mul 0 1, sub 3 2", broadcast(), broadcast(), broadcast()),
        of_slices,
        lambda: tensor_cases.concat(axis, with_size(8), shape, with_size(rng.choice([1, 16]))),
        lambda: tensor_cases.sliced(shape, *map(bounds, sizes)),
        lambda: tensor_cases.pad(shape, pads, rng.choice(["constant", "reflect", "edge"]), 3.0),
        lambda: tensor_cases.transpose(shape, tuple(rng.sample(range(rank), rank))),
        lambda: repeated(rng.choice([ops.TileProblem, ops.ExpandProblem])),
        lambda: indexing_cases.indexed(ops.GatherProblem, shape, declared([3]), axis),
        lambda: indexing_cases.indexed(ops.GatherElementsProblem, shape, with_size(3), axis),
        lambda: tensor_cases.mean(shape, *span),
        lambda: tensor_cases.rows(SOFTMAX, shape, span),
        lambda: tensor_cases.rows(RMS_NORM, shape, span, (1,) * rank, (1,) * rank),
        lambda: tensor_cases.arg_extreme(shape, axis, *flags),
        lambda: tensor_cases.cumulative_sum(shape, axis, *flags),
        lambda: tensor_cases.layer_norm(channels_last),
        lambda: tensor_cases.group_norm((-2, *channels_last[-5:]), rng.choice([1, sizes[-1]])),
    )
    assert len(makers) == KINDS
    return in_type(makers[seed % KINDS](), rng.choice(ops.FLOATS))


def problems():
    modules = backward_cases, cases, indexing_cases, matrix_cases, recurrent_cases, tensor_cases
    modules += byte_cases, quantized_cases, training_cases
    tables = (each for module in modules for each in vars(module).values())
    listed = [
        case for each in (*tables, LIMITS) if isinstance(each, dict) for case in each.values()
    ]
    makers = cases.random_conv, cases.random_pool, backward_cases.random_transposed
    made = [make(seed) for make in makers for seed in range(30)]
    found = {case.problem for case in (*listed, *made) if hasattr(case, "problem")}
    convolutions = [each for each in found if type(each) is ops.ConvProblem]
    found |= {replace(each, dtype=dtype) for each in convolutions for dtype in ops.FLOATS}
    # Every geometry, with each quantized type and ending.
    quantized = itertools.cycle(case.problem for case in quantized_cases.CONVS.values())
    layers = sorted((each for each in convolutions if not each.is_gradient), key=ops.signature)
    for layer, like in zip(layers, quantized, strict=False):
        found.add(replace(like, **{name: getattr(layer, name) for name in _GEOMETRY}))
    found |= {partly_fixed(seed).problem for seed in range(10 * KINDS)}
    return [each for each in found if not each.op.is_view]


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=() if n in QUICK_FAMILIES else pytest.mark.full) for n in FAMILIES],
)
def test_every_plan_keeps_to_the_familys_kernels_and_ends_in_one_for_any_tensors(name):
    family, planned = find_target(name), problems()
    in_the_wheel = set(planning.base_kernels(family))
    assert set(map(type, planned)) == planning.PLANNERS.keys()
    for problem in planned:
        variants = planning.variants(problem, family)
        assert kernels_of(variants) <= in_the_wheel, problem
        launches = [launch for variant in variants for launch in variant.launches]
        assert max(len(launch.arguments) for launch in launches) <= MOST_ARGUMENTS, problem
        last = variants[-1]
        assert (last.wide, last.max_rows, last.conditions) == (True, None, ()), problem
        arguments = (each for launch in last.launches for each in launch.arguments)
        tensors = (each for each in arguments if isinstance(each, Tensor) and each.present)
        given = (each for each in tensors if each.name not in ("scratch", "packed"))
        assert all(each.alignment <= each.dtype.size for each in given), problem


@pytest.mark.full
@pytest.mark.parametrize("device", ["sim", "cuda", "hip"], indirect=True)
class TestAgainstTheReference:
    @pytest.mark.parametrize("name", LIMITS)
    def test_the_most_operands_and_axes(self, name, device):
        check(LIMITS[name], device)

    @pytest.mark.parametrize("seed", range(20 * KINDS))
    def test_fixed_and_dynamic_axes_together(self, seed, device):
        check(partly_fixed(seed), device)
