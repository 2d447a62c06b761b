"""Triton's quantized products, in the forms that small problems do not get by themselves."""

import pytest

from ckconv_ort.base.errors import CkConvError
from ckconv_ort.kernels.plan.splitting import Schedule
from ckconv_ort.kernels.selection import candidates, select
from ckconv_ort.kernels.targets import find_target
from ckconv_ort.kernels.triton import limits, unsigned
from ckconv_ort.kernels.triton.constants import Tile
from kernels import quantized_cases as cases
from kernels.quantized_cases import CONVS, conv, transposed
from support.quantized_op import check_quantized

on_gpus = pytest.mark.parametrize("device", ["sim", "cuda", "hip"], indirect=True)
SMALL = Tile(64, 32, 32, stages=2)
FORMS = {
    "zero_points": (CONVS["odd"], SMALL, 1),
    "split": (CONVS["long_sum"], SMALL, 4),
    "transposed": (CONVS["transposed"], SMALL, 2),
    "padded_channels": (CONVS["stem"], Tile(64, 32, 32, stages=2, channel_multiple=4), 1),
    "fp8": (CONVS["fp8_3x3"], SMALL, 1),
}
_CHANNEL = cases.ending(cases.U8, "mul 0 1, quantize_uint8 4 2 3", "channel", "scalar", "scalar")
_WIDE = conv((64, 208), (9, 11), (3, 3), cases.RESIDUAL, pads=1)
FURTHER_FORMS = {
    "lines": (CONVS["weight_zero_points"], Tile(64, 32, 32, stages=2, lines=2), 1),
    "merged": (
        conv((32, 64), (5, 6), (3, 3), zeros="xw", groups=8, pads=1),
        Tile(64, 64, 32, merged_groups=8),
        1,
    ),
    "merged_transposed": (
        transposed((32, 32), (4, 3), (3, 2), zeros="xw", groups=4, strides=(2, 3), dilations=2),
        Tile(64, 16, 32, merged_groups=2),
        1,
    ),
    "gaps": (CONVS["transposed_gaps"], SMALL, 1),
    "resident": (CONVS["residual"], Tile(64, 64, 32, stages=2, resident=1), 1),
    "two_runs": (_WIDE, Tile(64, 128, 64, stages=2), 1),
    "two_bands": (_WIDE, Tile(128, 64, 64, stages=2), 1),
    "eight_warps": (_WIDE, Tile(128, 128, 128, warps=8, stages=2), 1),
    "channel_operand": (conv((32, 128), (9, 7), (1, 1), _CHANNEL, groups=2), Tile(64, 64, 32), 1),
    "fp8_runs": (
        conv((32, 64), (9, 7), (1, 1), cases.fp8_residual(cases.FP8), cases.FP8, ""),
        Tile(64, 64, 32),
        1,
    ),
    "depthwise_lines": (CONVS["depthwise"], Tile(128, 4, 4, lines=2), 1),
    "depthwise_long": (
        conv((4, 4), (310,), (300,), cases.SUMS, zeros="xw", groups=4, pads=9),
        Tile(128, 2, 2),
        1,
    ),
}


def check_form(case, tile, splits, device, monkeypatch, is_wide=False):
    monkeypatch.setattr(candidates, "general_configs", lambda *_: [tile])
    monkeypatch.setattr(Schedule, "splits", lambda *_: [splits])
    monkeypatch.setattr(select, "needs_wide_variant", lambda _: False)
    if is_wide:
        general = select._general
        monkeypatch.setattr(select, "_general", lambda *given: general(*given, wide=True))
    check_quantized(case, device)


@on_gpus
@pytest.mark.parametrize(
    "name", [*FORMS, *(pytest.param(n, marks=pytest.mark.full) for n in FURTHER_FORMS)]
)
def test_each_form(name, device, monkeypatch):
    check_form(*(FORMS | FURTHER_FORMS)[name], device, monkeypatch)


@on_gpus
@pytest.mark.full
@pytest.mark.parametrize("name", ["transposed", "padded_channels", "two_runs"])
def test_offsets_of_64_bits(name, device, monkeypatch):
    check_form(*(FORMS | FURTHER_FORMS)[name], device, monkeypatch, is_wide=True)


@pytest.mark.parametrize(
    ("name", "tile", "reason"),
    [
        ("3x3", Tile(64, 32, 16), "depth from 32 on"),
        ("odd", Tile(64, 32, 32, channel_multiple=8), "zero points cannot be padded"),
    ],
)
def test_tiles_that_bytes_cannot_take(name, tile, reason):
    assert reason in limits.mismatch(tile, CONVS[name].problem, find_target("sm_90"))


@pytest.mark.parametrize("target", ["sm_80", "sm_90"])
def test_nvidia_multiplies_uint8_or_the_build_fails(target, monkeypatch):
    kernel = candidates.schedule_of(CONVS["residual"].problem, find_target(target), SMALL).kernel
    assert kernel.compile().image
    monkeypatch.setattr(unsigned, "stages_hook", lambda *_: ("", ""))
    with pytest.raises(CkConvError, match="does not multiply uint8"):
        kernel.compile()
