"""Kernels compile for every target, and use its matrix instructions."""

import re

import pytest

from benchmarks import shapes
from ckconv_ort.kernels.jit.cache import compile_all
from ckconv_ort.kernels.plan.choices import Choices
from ckconv_ort.kernels.selection.select import select
from ckconv_ort.kernels.targets import find_target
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
