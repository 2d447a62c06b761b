"""CK Tile's instances for 8-bit tensors."""

import random
import re
from dataclasses import replace

import numpy as np
import pytest
from kernels import quantized_cases as cases
from kernels.quantized_cases import DENSE, FNUZ, FP8, I8, IN_FP8, SUMS, TO_FP32, conv, transposed
from runtime.outside import clang_from_conda

from benchmarks.main_loop import loop_instructions
from ckconv_ort.dispatch import Registry
from ckconv_ort.dispatch.trial import Trial
from ckconv_ort.kernels.ck import catalog, limits
from ckconv_ort.kernels.ck.config import CkConfig
from ckconv_ort.kernels.jit.cache import compile_all
from ckconv_ort.kernels.libraries import faults, name_of, nearest_valid, why_not
from ckconv_ort.kernels.selection.candidates import Candidate, general_configs, schedule_of
from ckconv_ort.kernels.selection.select import select
from ckconv_ort.kernels.targets import MATRIX_TARGETS, find_target
from ckconv_ort.ops import FP8S, Workload
from ckconv_ort.runtime import simulator
from ckconv_ort.runtime.launch_profile import Cost
from support import reference
from support.ck_configs import LOOPS, SIDES
from support.devices import require_amd_compiler

GENERATIONS = "gfx942", "gfx1100", "gfx1201", "gfx90a", "gfx950"
PRODUCTS = DENSE | {name: case for name, case in IN_FP8.items() if "depthwise" not in name}


def has_type(target, case):
    return case.problem.weight_dtype.name in find_target(target).matrix_tiles


def usual(case, target="gfx942"):
    return general_configs(case.problem, find_target(target))[0]


def run(case, config, split_k=1, inputs=None):
    """The output, and the profile of the product."""
    require_amd_compiler()
    inputs, workload = inputs or case.inputs(), Workload(case.problem, case.batch, case.image)
    assert why_not(config, workload) is None
    device = f"sim:{config.target.name}"
    with Trial(workload, device, inputs) as trial, simulator.profiling() as launches:
        output = trial.output(Candidate(config, split_k))
    (product,) = (launch for launch in launches if launch.entry.startswith("ck_tile_conv"))
    assert product.matrix_operations > 0
    return output, product


def check(case, config, split_k=1, inputs=None):
    """Integers have to give the reference's bits."""
    problem, inputs = case.problem, inputs or case.inputs()
    output, product = run(case, config, split_k, inputs)
    expected, operators = reference.evaluate(problem, inputs), {s.operator for s in case.expression}
    if problem.dtype not in FP8S and "sigmoid" not in {each.name for each in operators}:
        np.testing.assert_array_equal(output, expected.astype(output.dtype), strict=True)
    elif problem.out_dtype.size == 1:
        reference.assert_within_a_step(output, expected, problem.out_dtype)
    else:
        reference.assert_close(output, expected, problem.out_dtype)
    return product


def in_ci(quick, everything):
    """The parameters that are not `quick` are for the full run."""
    marked = [
        pytest.param(*each, marks=[pytest.mark.full] * (each not in quick)) for each in everything
    ]
    return pytest.mark.parametrize(("target", "name"), marked)


@pytest.mark.parametrize("target", GENERATIONS)
def test_ck_tile_is_chosen_wherever_the_target_has_the_type(target):
    for name, case in PRODUCTS.items():
        (plan,) = select(
            [Workload(case.problem, case.batch, case.image)], find_target(target)
        ).values()
        products = (next(x for x in each.launches if x.stage == "launch") for each in plan)
        family = "ck_tile" if has_type(target, case) else "triton"
        assert {product.kernel.family for product in products} == {family}, name


@in_ci(
    [
        *(("gfx942", name) for name in ("3x3", "fp8_fnuz_3x3")),
        *(("gfx1100", name) for name in ("3x3", "stem", "transposed_odd")),
        *(("gfx1201", name) for name in ("3x3", "weight_zero_points", "fp8_3x3")),
        ("gfx90a", "3x3"),
        *(("gfx950", name) for name in ("3x3", "fp8_long_gemm")),
    ],
    [(t, name) for t in GENERATIONS for name, case in PRODUCTS.items() if has_type(t, case)],
)
def test_each_case_is_right(target, name):
    case = PRODUCTS[name]
    if not case.problem.window.rank:
        case = replace(case, image=())
    check(case, usual(case, target))


@pytest.mark.parametrize(
    ("target", "name", "instruction"),
    [
        ("gfx90a", "3x3", "v_mfma_i32_32x32x8i8"),
        ("gfx942", "3x3", "v_mfma_i32_32x32x16_i8"),
        ("gfx942", "fp8_fnuz_3x3", "v_mfma_f32_32x32x16_fp8_fp8"),
        ("gfx950", "3x3", "v_mfma_i32_32x32x32_i8"),
        ("gfx950", "fp8_long_gemm", "v_mfma_f32_32x32x64_f8f6f4"),
        ("gfx1100", "3x3", "v_wmma_i32_16x16x16_iu8"),
        ("gfx1201", "3x3", "v_wmma_i32_16x16x16_iu8"),
        ("gfx1201", "fp8_3x3", "v_wmma_f32_16x16x16_fp8_fp8"),
    ],
)
def test_a_step_takes_the_fastest_instruction_and_waits_for_no_load_or_bank(
    target, name, instruction
):
    case = PRODUCTS[name]
    accesses = check(case, config := usual(case, target)).lds
    assert Cost.total(accesses.values()).least > 0
    assert {text: cost for text, cost in accesses.items() if cost.actual > cost.least} == {}

    (binary,) = compile_all([schedule_of(case.problem, config.target, config).kernel]).values()
    loop, in_flight = loop_instructions(binary), 0
    assert {each.split()[0] for each in loop if re.match("v_(mfma|wmma)", each)} == {instruction}
    for each in loop:
        in_flight += each.startswith("buffer_load")
        if allowed := re.search(r"vmcnt\((\d+)|s_wait_loadcnt (0x\w+)", each):
            assert int(allowed[1] or allowed[2], 0) >= in_flight
    assert in_flight == 4


@pytest.mark.parametrize(
    "case",
    [
        conv((80, 48), (5, 6), (3, 3), zeros="xw", pads=1),
        transposed((80, 16), (4, 3), (5, 3), strides=(4, 4), dilations=(2, 1), pads=1),
    ],
    ids=["forward", "transposed"],
)
@pytest.mark.parametrize("split_k", [1, 2, 7])
def test_the_parts_of_a_split_add_up_exactly(case, split_k):
    check(case, usual(case), split_k)


def test_terms_that_pass_int32_leave_the_sum_exact():
    """Both zero points are as far from 0 as can be, and X is its own."""
    case = conv((140_000, 8), (), (), SUMS, I8, "xw", batch=2)
    inputs = case.inputs()
    for name in ("x", "xz", "w", "wz"):
        inputs[name][...] = -128
    inputs["x"][1, :1000], inputs["w"][3, :500] = 127, 127
    output, _ = run(case, usual(case), inputs=inputs)
    assert output[1, 3] == output.sum() == 500 * 255 * 255


def test_a_stem_counts_no_fourth_channel_for_a_zero_point_of_its_weights():
    case = conv((3, 16), (9, 8), (3, 3), zeros="xw", pads=1)
    assert usual(case).vector_sizes[0] == 4
    check(case, usual(case))


def test_merged_groups_keep_a_nan_to_its_own():
    case = conv((32, 32), (4, 5), (3, 3), TO_FP32, FNUZ, "", groups=8, pads=1)
    inputs = case.inputs()
    inputs["x"][0, 1, 1, 5] = np.nan
    assert usual(case).merged_groups == 8
    output, _ = run(case, usual(case), inputs=inputs)
    assert np.isnan(output).any(axis=(0, 1, 2)).nonzero()[0].tolist() == [4, 5, 6, 7]
    reference.assert_close(output, reference.evaluate(case.problem, inputs), cases.FP32)


@pytest.mark.parametrize("dtype", [FP8, FNUZ], ids=lambda dtype: dtype.name)
def test_an_epilogue_reads_and_rounds_to_either_fp8(dtype):
    """gfx942 has instructions for one. Each number is multiplied by 32 factors."""
    ending = cases.ending(dtype, f"mul 1 2, quantize_{dtype.name} 4 3", dtype, "channel", "scalar")
    case = conv((16, 32), (), (), ending, batch=256)
    inputs = case.inputs()
    inputs["e0"].view(np.uint8)[...] = np.arange(256)[:, None]
    inputs["e1"][...] = [*np.arange(8, 36) / 16, 0.25, 1e-9, 1e9, 3e38]
    inputs["e2"][...] = 1
    output, _ = run(case, usual(case), inputs=inputs)
    np.testing.assert_array_equal(
        output.astype(np.float64), reference.evaluate(case.problem, inputs)
    )


@pytest.mark.parametrize(("channels", "vector"), [(32, 16), (24, 8), (20, 4), (3, 4), (6, 1)])
def test_loads_are_as_wide_as_the_channels_allow(channels, vector):
    assert usual(conv((channels, 32), (8, 8), (3, 3))).vector_sizes[0] == vector


@pytest.mark.parametrize("name", MATRIX_TARGETS)
def test_every_general_config_is_valid(name):
    target = find_target(name)
    for channels in (3, 8), (4, 255), (24, 20), (16, 264), (144, 255), (144, 264), (64, 64):
        for groups, side in (1, 1), (1, 3), (4, 3):
            if channels[0] % groups or channels[1] % groups or channels[0] == groups:
                continue
            for layer in conv, transposed:
                problem = layer(channels, (9, 9), (side, side), groups=groups).problem
                for pipeline in limits.PIPELINES:
                    for config in general_configs(problem, target, pipeline):
                        assert why_not(config, problem) is None, name_of(config)


@pytest.mark.parametrize("layer", [conv, transposed])
def test_weights_of_2_gib_are_left_to_triton(layer):
    assert not isinstance(usual(layer((1 << 16, 1 << 15), (1,), (1,))), CkConfig)


def test_configs_in_8_bits_are_checked_corrected_and_stored():
    wrong = CkConfig(
        "gfx942", dtype="int8", tile="64x64x32", warp_tile="16x16x32", vector_sizes="8x8x16"
    )
    assert [fault.field for fault in faults(wrong)] == ["tile", "vector_sizes"]
    registry = Registry([right := nearest_valid(wrong).config, replace(right, dtype=FNUZ)])
    assert (right.dtype, right.vector_sizes) == (I8, (8, 8, 8))
    assert list(Registry.from_json(registry.to_json())) == list(registry)
    assert [fault.field for fault in faults(replace(right, dtype=FP8))] == ["dtype"]
    assert "no weight gradient" in str(faults(replace(right, direction="backward_weight")))
    merging = replace(right, merged_groups=2)
    assert "zero points" in why_not(merging, DENSE["groups"].problem)


def overhanging(layer, dtype, zeros):
    return layer((144, 264), (17, 16), (1, 3), TO_FP32, dtype, zeros, pads=(0, 1), batch=1)


def every_tile():
    """On one of the targets in turn."""
    kinds = [(conv, cases.U8, "xw"), (transposed, I8, "x"), (conv, FP8, ""), (conv, FNUZ, "")]
    for turn, name in enumerate(GENERATIONS):
        for number, kind in enumerate(kinds):
            configs = catalog.configs((case := overhanging(*kind)).problem, find_target(name))
            for config in configs[(turn + number) % len(GENERATIONS) :: len(GENERATIONS)]:
                yield pytest.param(case, config, id=name_of(config))


@pytest.mark.full
@pytest.mark.parametrize(("case", "config"), [*every_tile()])
def test_a_built_in_config_is_right(case, config):
    check(case, config)


def any_valid(count):
    """Validation alone judges what is drawn."""
    rng = random.Random(0)
    for index in range(count):
        target, (pipeline, scheduler) = GENERATIONS[index % 5], LOOPS[index % 4]
        forward = pipeline == "compv4" or index % 3 > 0
        dtypes = [t for t in (I8, FP8, FNUZ) if t.name in find_target(target).matrix_tiles]
        dtype = rng.choice(dtypes)
        signature = target, "forward" if forward else "backward_data", dtype
        config = None
        while config is None or faults(config):
            config = CkConfig(
                *signature,
                tile=[rng.choice(SIDES) for _ in range(3)],
                waves=(rng.choice((1, 2, 3, 4)), rng.choice((1, 2, 4)), 1),
                warp_tile=rng.choice(limits.warp_tiles(CkConfig(*signature))),
                vector_sizes=[rng.choice((1, 2, 4, 8, 16)) for _ in range(3)],
                pipeline=pipeline,
                scheduler=scheduler,
                epilogue=rng.choice(("cshuffle", "default")),
            )
        types = (cases.U8, "xw") if dtype is I8 else (dtype, "")
        case = overhanging(conv if forward else transposed, *types)
        yield pytest.param(case, config, id=name_of(config))


@pytest.mark.full
@pytest.mark.parametrize(("case", "config"), [*any_valid(20)])
def test_any_valid_config_is_right(case, config):
    check(case, config)


@pytest.mark.full
@pytest.mark.parametrize(
    ("major", "target", "name"),
    [
        (19, "gfx942", "fp8_fnuz_3x3"),
        (19, "gfx1201", "weight_zero_points"),
        (20, "gfx950", "fp8_3x3"),
        (23, "gfx950", "fp8_3x3"),
        (23, "gfx942", "weight_zero_points"),
        (23, "gfx1100", "stem"),
        (23, "gfx1201", "fp8_3x3"),
    ],
)
def test_other_clangs_build_them(major, target, name, monkeypatch):
    monkeypatch.setenv("CKCONV_CLANG", str(clang_from_conda(major)))
    check(case := PRODUCTS[name], config := usual(case, target))
    (binary,) = compile_all([schedule_of(case.problem, config.target, config).kernel]).values()
    assert f"clang version {major}.".encode() in binary.image
