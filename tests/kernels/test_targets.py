"""Kernels compile for every target, and use its matrix instructions."""

import re
from dataclasses import replace

import pytest

from benchmarks import shapes
from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.ck.instance import CkInstance
from ckconv_ort.kernels.jit.cache import compile_all
from ckconv_ort.kernels.jit.resources import matrix_instructions
from ckconv_ort.kernels.plan.choices import Choices
from ckconv_ort.kernels.selection.candidates import schedule_of
from ckconv_ort.kernels.selection.select import select
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.kernels.triton.constants import Tile
from ckconv_ort.ops import ConvProblem, DType
from ckconv_ort.ops.workload import Workload
from support.devices import require_amd_compiler
from support.disassembly import disassembly
from support.layers import DIRECTIONS, RADEON, TARGETS, in_direction
from support.single_op import window

PIPELINES = [(d, p) for d in DIRECTIONS for p in ("compv3", "mem")] + [("forward", "compv4")]


def binaries(problems, target, **choices):
    target, choices = find_target(target), Choices(**choices)
    workloads = (Workload(problem, 1, problem.window.filter) for problem in problems)
    variants = (v for each in select(workloads, target, choices).values() for v in each)
    return compile_all(kernel for variant in variants for kernel in variant.kernels)


def radeon_cases():
    for target in RADEON:
        for index, (direction, pipeline) in enumerate(PIPELINES):
            marks = [pytest.mark.full] if index else []
            yield pytest.param(target, direction, pipeline, DType.fp16, 64, marks=marks)
        for direction in DIRECTIONS:
            yield pytest.param(target, direction, "compv3", DType.bf16, 3, marks=pytest.mark.full)


@pytest.mark.parametrize(
    ("target", "direction", "pipeline", "dtype", "channels"), [*radeon_cases()]
)
def test_radeon_kernels_hold_matrix_instructions(target, direction, pipeline, dtype, channels):
    require_amd_compiler()
    problem = ConvProblem(dtype, channels, 64, 1, window((1, 3)), direction=direction)
    built = binaries([problem], target, pipeline=pipeline)
    (binary,) = (binary for kernel, binary in built.items() if kernel.family == "ck_tile")
    assert set(re.findall(r"\bv_(?:mfma|wmma)", disassembly(binary))) == {"v_wmma"}


def test_an_instance_with_no_product_is_refused():
    require_amd_compiler()
    # The config's faults would catch this one. CK itself says nothing.
    config = CkConfig("gfx1100", dtype="fp32", tile="16x16x16", waves="1x1x1")
    with pytest.raises(CkConvError, match="without a matrix instruction"):
        compile_all([CkInstance(config)])


def test_a_triton_product_on_the_vector_units_is_refused_where_matrix_units_take_its_type():
    radeon, problem = find_target("gfx1100"), ConvProblem(DType.fp32, 16, 16, 1, window((1, 1)))
    kernel = schedule_of(problem, radeon, Tile(16, 16, 16)).kernel
    assert matrix_instructions(kernel.compile().image) == 0
    boastful = replace(radeon, matrix_tiles={"fp32": ((16, 16, 16),)})
    with pytest.raises(CkConvError, match="without a matrix instruction"):
        replace(kernel, target=boastful).compile()


@pytest.mark.parametrize("dtype", [DType.fp16, DType.bf16])
@pytest.mark.parametrize("name", ["gfx90a", "gfx950", "gfx1153", "gfx1200"])
def test_matrix_instructions_are_counted_as_a_disassembler_does(name, dtype):
    problem = ConvProblem(dtype, 32, 32, 1, window((1, 1)))
    (binary,) = compile_all(
        [schedule_of(problem, find_target(name), Tile(64, 32, 32)).kernel]
    ).values()
    listed = re.findall(r"\bv_(?:mfma|wmma)", disassembly(binary))
    assert matrix_instructions(binary.image) == len(listed) > 0


@pytest.mark.full
def test_a_target_that_ck_does_not_list_gets_the_code_of_its_generation():
    require_amd_compiler()
    problem = ConvProblem(DType.fp16, 64, 64, 1, window((1, 3)))
    (unlisted,), (listed,) = (
        binaries([problem], name, split_k=1).values() for name in ("gfx1153", "gfx1150")
    )
    assert matrix_instructions(unlisted.image) == matrix_instructions(listed.image)


@pytest.mark.parametrize("target", TARGETS)
def test_the_triton_kernels_compile_for(target):
    depthwise = ConvProblem(DType.fp16, 24, 48, 24, window((3, 3), strides=2))
    problems = [in_direction(depthwise, direction) for direction in DIRECTIONS]
    if target in RADEON or target == "sm_90":
        dense = ConvProblem(DType.fp32, 24, 48, 1, window((3, 3), strides=2))
        problems += [in_direction(dense, direction) for direction in DIRECTIONS]
    built = binaries(problems, target)
    assert len(built) > len(problems)
    assert all(binary.image.startswith(b"\x7fELF") for binary in built.values())


@pytest.mark.full
@pytest.mark.parametrize("target", ["gfx942", "sm_90"])
@pytest.mark.by_hand
def test_every_layer_of_real_models_compiles_in_each_direction(target):
    if target != "sm_90":
        require_amd_compiler()
    layers = shapes.models(DType.fp16)
    problems = {in_direction(layer.problem, d) for layer in layers for d in DIRECTIONS}
    assert all(
        binary.image.startswith(b"\x7fELF") for binary in binaries(problems, target).values()
    )
