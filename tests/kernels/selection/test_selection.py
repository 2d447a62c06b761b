"""Which kernels a problem gets. Nothing is compiled here."""

from dataclasses import replace

import pytest

from benchmarks import shapes
from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan.choices import Choices
from ckconv_ort.kernels.selection.select import select
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.ops import FLOATS, ConvProblem, DType
from ckconv_ort.ops.workload import Workload
from support.layers import DIRECTIONS, GFX9, TARGETS, in_direction
from support.single_op import window

WIDE = ConvProblem(DType.fp16, 64, 136, 1, window((3, 3), pads=1))


def workload_of(problem, rows):
    """One output pixel for each image. Without `rows`, nothing is known of the sizes."""
    return (
        Workload(problem) if rows is None else Workload(problem, rows, (1,) * problem.window.rank)
    )


def variants(problem, target, *rows, **choices):
    workloads = [workload_of(problem, count) for count in rows or [None]]
    (plan,) = select(workloads, find_target(target), Choices(**choices)).values()
    return plan


def families(problem, target):
    """Of the kernels that multiply, between the passes that pack and those that finish."""
    kernels = {kernel for variant in variants(problem, target, 3136) for kernel in variant.kernels}
    helpers = ("packing.", "partials.")
    return {k.family for k in kernels if not getattr(k, "function", "").startswith(helpers)}


@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
def test_known_sizes_build_only_their_variants_and_any_size_still_has_one(target):
    def kernels(*rows):
        plan = variants(replace(WIDE, out_channels=256), target, *rows)
        limits = [variant.max_rows for variant in plan]
        assert limits[-1] is None and limits[:-1] == sorted(set(limits[:-1]))
        return {variant.launches[0].kernel for variant in plan}

    (small,), (large,) = kernels(1), kernels(10**7)
    assert small != large
    assert kernels(1, 10**7) == {small, large} <= kernels(None)


@pytest.mark.parametrize("dtype", FLOATS, ids=lambda dtype: dtype.name)
@pytest.mark.parametrize("target", TARGETS)
def test_every_layer_of_real_models_has_a_kernel_in_each_direction(target, dtype):
    for layer in {layer.problem for layer in shapes.models(dtype)}:
        for direction in DIRECTIONS:
            problem = in_direction(layer, direction)
            depthwise = 1 < problem.groups == problem.in_channels
            ck_tile = target in GFX9 or (target.startswith("gfx") and dtype is not DType.fp32)
            assert families(problem, target) == {
                "ck_tile" if ck_tile and not depthwise else "triton"
            }


@pytest.mark.parametrize(
    ("target", "family"), [("gfx942", "triton"), ("gfx90a", "ck_tile"), ("gfx950", "ck_tile")]
)
def test_tf32_leaves_ck_tile_only_where_the_target_has_it(target, family):
    assert families(replace(WIDE, dtype=DType.fp32, tf32=True), target) == {family}


@pytest.mark.parametrize("direction", ["forward", "backward_data"])
def test_only_a_long_reduction_with_few_rows_is_split(direction):
    def is_split(channels, rows):
        problem = replace(WIDE, in_channels=channels, out_channels=channels, direction=direction)
        return variants(problem, "gfx942", rows)[0].scratch_bytes is not None

    assert (is_split(1024, 49), is_split(1024, 10**6), is_split(8, 49)) == (True, False, False)


@pytest.mark.parametrize("split_k", [None, 128])
def test_depthwise_partial_sums_stay_within_128_mib(split_k):
    wide = ConvProblem(DType.fp16, 4096, 8192, 4096, window((31, 31)), direction="backward_weight")
    for variant in variants(wide, "gfx942", split_k=split_k, atomics=True):
        assert variant.scratch_bytes.fixed <= 128 << 20
        assert not any(launch.kernel.constants.atomics for launch in variant.launches)


def test_an_unknown_target_is_named():
    with pytest.raises(CkConvError, match="gfx803"):
        find_target("gfx803")


@pytest.mark.parametrize(
    ("key", "value"), [("split_k", "0"), ("split_k", "129"), ("atomics", "yes"), ("pipeline", "v5")]
)
def test_a_bad_choice_is_named(key, value):
    with pytest.raises(CkConvError, match=f"ckconv.{key} is '{value}'"):
        Choices.from_entries({f"ckconv.{key}": value}.get)
