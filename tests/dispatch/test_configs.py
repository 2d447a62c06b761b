"""Spelling, validating and correcting configs. Nothing is compiled here."""

import random
from dataclasses import fields, replace

import numpy as np
import pytest

from benchmarks import shapes
from ckconv_ort import CkConvError
from ckconv_ort.dispatch import (
    CkConfig,
    TritonConfig,
    convolution,
    faults,
    name_of,
    nearest_valid,
    why_not,
)
from ckconv_ort.kernels.ck import catalog, general
from ckconv_ort.kernels.ck import plan as ck_plan
from ckconv_ort.kernels.ck.instance import CkInstance
from ckconv_ort.kernels.libraries import from_json, to_json
from ckconv_ort.kernels.selection.candidates import configs_for
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.ops import DType
from support.ck_configs import sample
from support.layers import DIRECTIONS, GFX9, RADEON, TARGETS, in_direction

BASE = CkConfig(direction="backward_weight", pipeline="mem", vector_sizes="4x4x1")
ANOTHER_VALUE = {
    "pointwise": True,
    **{"target": "gfx90a", "direction": "forward", "dtype": "bf16", "rank": 3, "layout": "gnhwc"},
    **{"tile": "128x64x64", "waves": "4x1x1", "warp_tile": "32x32x8", "vector_sizes": "8x4x1"},
    **{"pipeline": "compv3", "scheduler": "interwave", "epilogue": "default", "double_lds": True},
    **{"blocks_per_cu": 2, "wave_groups": 2, "merged_groups": 2, "padding": [False, True, True]},
}


def layer(**words):
    sizes = {"in_channels": 64, "out_channels": 64, "image": (8, 8), "filter": 3, "pads": 1}
    return convolution(**sizes | words)


def test_plain_spellings_give_the_same_config():
    typed = CkConfig(find_target("gfx90a"), "backward_data", DType.bf16, tile=(128, 64, 32))
    for tile in [128, 64, 32], "128X64x32", "128, 64, 32", np.array([128, 64, 32]):
        plain = CkConfig("GFX90A:xnack-", "bwdd", "BF16", tile=tile, layout="NHWC", rank="2")
        assert (plain, hash(plain)) == (typed, hash(typed))
    assert CkConfig(pipeline="compv4").double_lds


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("target", "gfx908", "gfx908"),
        ("dtype", "int4", "no kernels for the type int4"),
        ("direction", "sideways", "direction is 'sideways'"),
        ("tile", (64, 64), "not three numbers"),
        ("waves", "2x0x1", "a size in waves is '0'"),
        ("tile", (64, 64.5, 64), "64.5"),
        ("blocks_per_cu", True, "blocks_per_cu is True"),
        ("padding", "maybe", "not true or false"),
        ("pipeline", 3, "not a name"),
    ],
)
def test_a_malformed_field_is_named(field, value, message):
    with pytest.raises(CkConvError, match=message):
        CkConfig(**{field: value})


@pytest.mark.parametrize("field", [field.name for field in fields(CkConfig)])
def test_each_field_reaches_the_kernel_or_is_refused(field):
    base = replace(BASE, direction="forward") if field == "pointwise" else BASE
    other = replace(base, **{field: ANOTHER_VALUE[field]})
    assert name_of(other) != name_of(base)
    assert from_json(to_json(other)) == other
    if field in ("layout", "double_lds", "wave_groups"):
        assert [fault.field for fault in faults(other)] == [field]
    else:
        assert not faults(other)
        assert CkInstance(other).fingerprint() != CkInstance(base).fingerprint()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"target": "gfx1100", "warp_tile": "32x32x16"}, "(use one of 16x16x16)"),
        ({"dtype": "fp32", "warp_tile": "32x32x8"}, "no warp tile 32x32x8"),
        ({"tile": "256x256x128"}, "131072 bytes of LDS, and gfx942 has 65536"),
        ({"tile": "128x128x128", "pipeline": "compv4"}, "131072 bytes of LDS"),
        ({"tile": "128x128x64", "blocks_per_cu": 3}, "set it to 2"),
        ({"tile": "80x64x64"}, "(use 96)"),
        ({"tile": "64x64x48"}, "K of 48 is no power of two"),
        ({"tile": "256x256x16", "waves": "1x1x1"}, "1024 sums"),
        ({"tile": "64x64x128", "vector_sizes": "1x4x4"}, "whole rows of 128 elements (use 2 or"),
        ({"tile": "32x64x16"}, "evenly among 256 threads (use 1 or 2)"),
        ({"waves": "1x1x1", "tile": "128x64x64", "vector_sizes": "1x4x4"}, "128 loads"),
        ({"vector_sizes": "16x4x4"}, "within 16 bytes"),
        ({"waves": "2x2x2"}, "over M and N only"),
        ({"epilogue": "default"}, "needs the cshuffle epilogue"),
        ({"scheduler": "interwave"}, "only the mem pipeline"),
        ({"pipeline": "compv5"}, "not compv3, compv4 or mem"),
        ({"direction": "bwd_data", "pipeline": "compv4"}, "set pipeline to compv3"),
        ({"direction": "bwd_data", "padding": False}, "K needs padding"),
        ({"merged_groups": 2, "epilogue": "default", "vector_sizes": "4x4x1"}, "keeps a NaN"),
    ],
)
def test_a_fault_is_named_with_its_fix_and_can_be_corrected(values, message):
    config = CkConfig(**values)
    assert message in "; ".join(map(str, faults(config)))
    correction = nearest_valid(config)
    assert not faults(correction.config)
    changed = {field: new for field, (_, new) in correction.changes.items()}
    assert replace(config, **changed) == correction.config


def test_lds_is_the_targets():
    assert not faults(CkConfig("gfx950", tile="256x256x128"))


def test_any_config_has_a_valid_one_near_it_and_a_valid_one_stays():
    rng = random.Random(0)
    for config in sample(0, 9, (*GFX9, *RADEON)):
        assert nearest_valid(config).changes == {}
        sizes = ("tile", "waves", "warp_tile", "vector_sizes")
        wild = {f: [rng.choice((1, 3, 16, 100, 4096, 2**31 - 1)) for _ in range(3)] for f in sizes}
        corrected = nearest_valid(replace(config, **wild, blocks_per_cu=99)).config
        assert not faults(corrected)
        assert name_of(corrected).split("_")[:3] == name_of(config).split("_")[:3]


@pytest.mark.parametrize(
    "config", [CkConfig("sm_90"), CkConfig("gfx1100", dtype="fp32")], ids=name_of
)
def test_a_correction_never_changes_the_target_or_the_type(config):
    with pytest.raises(CkConvError, match=r"no valid config is near.*TritonConfig"):
        nearest_valid(config)


@pytest.mark.parametrize(
    ("config", "words", "message"),
    [
        (CkConfig(), {"direction": "backward_data"}, "it is for forward"),
        (CkConfig(), {"dtype": "bf16"}, "it is for fp16"),
        (CkConfig(), {"image": (4, 4, 4)}, "it is for rank 2, not 3"),
        (CkConfig("gfx90a"), {}, "it is for gfx90a, not gfx942"),
        (CkConfig(dtype="fp32"), {"dtype": "tf32"}, "no tf32"),
        (CkConfig(), {"out_channels": 6}, "C's vector of 4"),
        (CkConfig(), {"image": (4096, 4096)}, "2 GiB"),
        (CkConfig(padding=[0, 1, 1]), {"image": (7, 7)}, "64 does not divide 49"),
        (CkConfig(padding=[1, 0, 1]), {"out_channels": 96}, "N is not padded"),
        (CkConfig(padding=[1, 1, 0], pipeline="compv4"), {"filter": 1}, "from 256 on, not 64"),
        (CkConfig(padding=[1, 1, 0], pipeline="compv4"), {}, "multiple of 128"),
        (replace(BASE, merged_groups=4), {"groups": 2, "direction": "backward_weight"}, "merges 4"),
        (TritonConfig(48, 64, 16), {}, "rows is 48, no power of two (use 64)"),
        (TritonConfig(64, 112, 16), {}, "columns is 112, no power of two (use 128)"),
        (TritonConfig(64, 72, 16), {"direction": "backward_weight"}, "columns is 72"),
        (TritonConfig(64, 48, 16), {}, "only a dense weight gradient takes 48 columns"),
        (TritonConfig(4, 48), {"groups": 64, "direction": "backward_weight"}, "only a dense"),
        (TritonConfig(64, 64, 16, lines=2), {"strides": 2}, "neither strided nor dilated"),
        (TritonConfig(16, 16, 16, lines=16), {}, "strips of up to 8 lines"),
        (TritonConfig(64, 64, 16, lines=2, resident=2), {}, "neither resident"),
        (TritonConfig(64, 64, 16, lines=2), {"in_channels": 24}, "divides 24 channels"),
        (TritonConfig(64, 2, 8, lines=4), {"groups": 64}, "up to 16, over all its lines"),
        (TritonConfig(64, 2, 4, lines=2), {"groups": 64, "image": (9,)}, "use 1 line"),
        (TritonConfig(64, 2, 4, lines=2), {"groups": 64, "filter": 8}, "at most 49 taps"),
        (
            TritonConfig(64, 2, 4, lines=2),
            {"groups": 64, "strides": (3, 1), "direction": "backward_data"},
            "use 1 line",
        ),
        (TritonConfig(64, 64), {}, "from 16 on"),
        (TritonConfig(64, 4, 32), {"groups": 64}, "a depth of up to 16"),
        (
            TritonConfig(64, 4, 2),
            {"groups": 64, "strides": 3, "direction": "backward_data"},
            "a depth of 1",
        ),
        (TritonConfig(64, 4, merged_groups=2), {"groups": 64}, "merges no groups"),
        (TritonConfig(64, 64, 16, merged_groups=4), {"groups": 2}, "merges 4"),
        (TritonConfig(64, 64, 16, channel_multiple=4), {"filter": 1}, "pads its channels"),
        (TritonConfig(64, 64, 16, resident=2), {"groups": 2}, "has resident programs"),
        (CkConfig(pointwise=True), {}, "for 1x1 filters"),
        (TritonConfig(64, 64, 16, warps=32), {}, "2048 threads"),
        (TritonConfig(256, 256, 128, warps=8), {}, "shared memory"),
    ],
)
def test_why_a_config_cannot_run_a_problem(config, words, message):
    assert message in why_not(config, layer(**words), "gfx942")


def test_a_triton_configs_options_are_spelled_only_where_they_are_set():
    plain, full = TritonConfig(64, 32, 32), TritonConfig(64, 32, 32, 4, 1, 2, 4, 3, 2)
    assert name_of(full) == f"{name_of(plain)}_merge2_pad4_resident3_lines2"
    assert to_json(plain)["triton"].keys() == {"rows", "columns", "depth", "warps", "stages"}
    assert [from_json(to_json(each)) for each in (plain, full)] == [plain, full]


def test_a_triton_config_is_corrected_too():
    assert nearest_valid(TritonConfig(100, 64, 16, 64)).config == TritonConfig(128, 64, 16, 32)
    assert nearest_valid(TritonConfig(100, 288, 16)).config == TritonConfig(128, 288, 16)


@pytest.mark.parametrize("name", TARGETS)
def test_the_built_in_configs_run_their_problems(name):
    target = find_target(name)
    for dtype in DType.fp16, DType.fp32:
        layers = [*shapes.models(dtype)][::23]
        for problem in {in_direction(each.problem, d) for each in layers for d in DIRECTIONS}:
            assert not any(why_not(c, problem, target) for c in configs_for(problem, target))
            if first := general.general_configs(problem, target, "compv3"):
                assert catalog.configs(problem, target)[: len(first)] == first


@pytest.mark.parametrize(
    ("pipeline", "unpadded"), [("compv3", [1, 2, 3, 4, 6, 12]), ("compv4", [1, 2, 3])]
)
def test_k_stays_unpadded_only_where_every_split_fills_the_loop(pipeline, unpadded):
    config = CkConfig(pipeline=pipeline, padding=(True, True, False))
    twelve_steps = convolution(in_channels=768, out_channels=64, image=(4, 4), filter=1).problem
    launch = ck_plan.tiling(twelve_steps, config, atomics=False).launch
    assert [n for n in range(1, 14) if launch(n).kernel.config == config] == unpadded
