"""Single instructions whose modifiers or lane patterns a C expression cannot ask for."""

import numpy as np
import pytest
from sim.assembly import LANE, OLD, check_lanes, check_values, halves, single


def test_sdwa_selects_and_places_fields():
    move = "v_mov_b32_sdwa %0, "
    expected = {
        move + "%1 dst_sel:DWORD src0_sel:BYTE_1": 0xF3,
        move + "sext(%1) dst_sel:DWORD src0_sel:BYTE_1": 0xFFFFFFF3,
        move + "sext(%1) dst_sel:DWORD src0_sel:WORD_1": 0xFFFF8192,
        move + "%1 dst_sel:BYTE_2 dst_unused:UNUSED_PAD src0_sel:DWORD": 0x00840000,
        move + "%1 dst_sel:BYTE_1 dst_unused:UNUSED_SEXT src0_sel:DWORD": 0xFFFF8400,
        move + "%1 dst_sel:WORD_1 dst_unused:UNUSED_PRESERVE src0_sel:DWORD": 0xF384BBBB,
        "v_add_u32_sdwa %0, %1, %2 dst_sel:DWORD src0_sel:BYTE_3 src1_sel:WORD_1": 0x183,
        "v_perm_b32 %0, %1, %1, %2": 0xF3928484,
    }
    check_values(expected, 0x8192F384, 0x01020400)


def test_16_bit_results_zero_or_keep_the_other_half():
    expected = {
        "v_add_f16 %0, %1, %2": halves(7, 0),
        "v_fma_legacy_f16 %0, %1, %2, 1.0": halves(11, 0),
        "v_fma_f16 %0, %1, %2, 1.0": 0xAAAA0000 | halves(11, 0),
        "v_fma_f16 %0, %1, %2, 1.0 op_sel:[1,0,0,1]": halves(0, -14) | 0xBBBB,
        "v_fma_mixlo_f16 %0, %1, %2, 1.0 op_sel_hi:[1,1,0]": 0xAAAA0000 | halves(11, 0),
        "v_fma_mixhi_f16 %0, %1, %2, 1.0 op_sel:[0,1,0] op_sel_hi:[1,1,1]": halves(0, 15) | 0xBBBB,
        "v_pack_b32_f16 %0, |%1|, -%2 op_sel:[1,0,0]": halves(3, -5),
        "v_pk_add_f16 %0, %1, %2 op_sel:[1,0] op_sel_hi:[0,1] neg_hi:[0,1]": halves(2, -5),
        "v_pk_mul_f16 %0, %1, 2.0 op_sel_hi:[1,0]": halves(4, -6),
        "v_pk_mul_f16 %0, %1, %2 clamp": halves(1, 0),
        "v_dot2_f32_f16 %0, %1, %2, 1.0": single(-10),
    }
    check_values(expected, halves(2, -3), halves(5, 7))


def test_min_and_max_order_the_zeros():
    expected = {"v_min_f32 %0, %1, %2": single(-0.0), "v_min_f32 %0, %2, %1": single(-0.0)}
    expected |= {"v_max_f32 %0, %1, %2": 0, "v_max_f32 %0, %2, %1": 0}
    check_values(expected, 0, single(-0.0))


def test_conversions_saturate():
    expected = {
        "v_cvt_i32_f32 %0, %1": 0x7FFFFFFF,
        "v_cvt_i32_f32 %0, -%1": 0x80000000,
        "v_cvt_u32_f32 %0, -%1": 0,
        "v_cvt_u32_f32 %0, %2": 0,
        "v_cvt_f16_f32 %0, %1": halves(np.inf, 0),
        "v_cvt_pkrtz_f16_f32 %0, %1, -%1": halves(65504, -65504),
    }
    check_values(expected, single(1e20), single(np.nan))


def test_dpp_patterns():
    def moved(pattern, source, valid=True, otherwise=OLD):
        return {f"v_mov_b32_dpp %0, %1 {pattern}": np.where(valid, source, otherwise)}

    column, row = LANE % 16, LANE // 16
    check_lanes(
        moved("quad_perm:[1,0,3,2]", LANE ^ 1)
        | moved("row_shl:3", LANE + 3, column < 13)
        | moved("row_shr:2 bound_ctrl:1", LANE - 2, column >= 2, 0)
        | moved("row_ror:4", np.roll(LANE.reshape(4, 16), 4, axis=1).ravel())
        | moved("wave_shr:1", LANE - 1, LANE > 0)
        | moved("wave_rol:1", np.roll(LANE, -1))
        | moved("row_mirror bank_mask:0x2", 16 * row + 15 - column, column // 4 == 1)
        | moved("row_half_mirror", LANE.reshape(8, 8)[:, ::-1].ravel())
        | moved("row_bcast:15 row_mask:0xa", 16 * row - 1, row % 2 == 1)
        | moved("row_bcast:31 row_mask:0xc", 31, row >= 2)
        | moved("row_newbcast:5", 16 * row + 5)
    )


def test_other_moves_between_lanes():
    times_five = "v_mul_u32_u24 %1, 20, %1\\n"
    check_lanes(
        {
            times_five + "ds_bpermute_b32 %0, %1, %2 offset:4": (5 * LANE + 1) % 64 + 100,
            times_five + "ds_permute_b32 %0, %1, %2": np.argsort(5 * LANE % 64) + 100,
            "ds_swizzle_b32 %0, %1 offset:swizzle(SWAP,16)": LANE ^ 16,
            "ds_swizzle_b32 %0, %1 offset:swizzle(BROADCAST,8,3)": LANE // 8 * 8 + 3,
            "ds_swizzle_b32 %0, %1 offset:swizzle(QUAD_PERM,3,2,1,0)": LANE ^ 3,
            "v_readlane_b32 s20, %2, 9\\nv_writelane_b32 %0, s20, 5": np.where(LANE == 5, 109, OLD),
            "v_mbcnt_lo_u32_b32 %0, -1, 0\\nv_mbcnt_hi_u32_b32 %0, -1, %0": LANE,
            "v_swap_b32 %0, %2": LANE + 100,
            "v_cmpx_lt_u32 vcc, 9, %1\\nv_readfirstlane_b32 s20, %2\\nv_mov_b32 %0, s20\\n"
            "s_mov_b64 exec, -1": np.where(LANE > 9, 110, OLD),
        }
    )


@pytest.mark.parametrize("width", [16, 32])
def test_gfx950_swaps_groups_of_lanes(width):
    swap, odd = f"v_permlane{width}_swap_b32 %1, %2\\nv_mov_b32 %0, ", LANE // width % 2 == 1
    expected = {
        swap + "%1": np.where(odd, LANE + 100 - width, LANE),
        swap + "%2": np.where(odd, LANE + 100, LANE + width),
    }
    check_lanes(expected, "gfx950")
