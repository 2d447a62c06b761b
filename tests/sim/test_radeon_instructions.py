"""Where RDNA's instructions differ from CDNA's. Each test runs two waves of 32 lanes."""

import numpy as np
import pytest
from sim.assembly import LANE, OLD, check_lanes, check_values, halves, single
from sim.hip import POISON, DeviceArray, HipError, load

pytestmark = pytest.mark.parametrize("target", ["gfx1151", "gfx1201"], indirect=True)
IN_WAVE = LANE % 32


def test_a_16_bit_result_keeps_the_other_half(target):
    expected = {
        "v_add_f16 %0.l, %1.l, %2.h": 0xAAAA0000 | halves(9, 0),
        "v_add_f16 %0.h, %1.h, %2.l": halves(0, 2) | 0xBBBB,
        # Some disassemblers do not show the halves of these two.
        "v_add_f16_e64 %0.h, -%1.h, %2.l": halves(0, 8) | 0xBBBB,
        "v_mov_b32 %0, %2\\nv_fmac_f16_e64 %0.h, -%1.l, %1.h": halves(5, 13),
        "v_mov_b16 %0.l, %2.h": 0xAAAA0000 | halves(7, 0),
        "v_cvt_f32_f16 %0, %1.h": single(-3),
        "v_mov_b32 %0, %1\\nv_swap_b16 %0.h, %0.l": halves(-3, 2),
    }
    check_values(expected, halves(2, -3), halves(5, 7), target)


def test_both_operations_of_a_pair_read_before_either_writes(target):
    start = "v_mov_b32 v20, %1\\nv_mov_b32 v21, %2\\n"
    pair = start + "v_dual_mov_b32 v20, v21 :: v_dual_add_nc_u32 v21, 7, v20\\nv_mov_b32 %0, "
    choice = (
        "v_cmp_gt_u32 vcc_lo, 40, %1\\nv_dual_mov_b32 v21, 0 :: v_dual_cndmask_b32 v20, v20, v21"
    )
    check_lanes(
        {
            pair + "v20": LANE + 100,
            pair + "v21": LANE + 7,
            start + choice + "\\nv_mov_b32 %0, v20": np.where(LANE < 40, LANE + 100, LANE),
        },
        target,
    )


def test_a_mask_takes_one_register(target):
    masked = "s_mov_b32 s21, 5\\ns_mov_b32 vcc_hi, 6\\n{}\\nv_add_nc_u32 %0, s21, vcc_hi"
    texts = [
        "v_cmp_eq_u32 s20, 0, %1",
        "v_cmp_eq_u32 vcc_lo, 0, %1",
        "v_add_co_u32 %0, s20, %1, %1",
    ]
    texts.append("v_cmpx_eq_u32 %1, %1\\nv_add_co_u32 %0, null, %1, %1")
    check_values({masked.format(text): 11 for text in texts}, 0, 0, target)


def test_moves_between_lanes(target):
    def with_odd_lanes_off(text):
        return f"s_mov_b32 exec_lo, 0x55555555\\n{text}\\ns_mov_b32 exec_lo, -1"

    even = LANE % 2 == 0
    reverse = "s_mov_b32 s20, 0x89abcdef\\nv_permlane{} %0, %1, s20, 0x01234567"
    check_lanes(
        {
            "v_mov_b32_dpp %0, %1 row_xmask:5": LANE ^ 5,
            "v_mov_b32_dpp %0, %1 row_share:3": LANE // 16 * 16 + 3,
            "v_mov_b32_dpp %0, %1 dpp8:[1,2,3,4,5,6,7,0]": LANE // 8 * 8 + (LANE + 1) % 8,
            "v_add3_u32_e64_dpp %0, %1, %2, %2 row_xmask:1": (LANE ^ 1) + 2 * (LANE + 100),
            with_odd_lanes_off("v_mov_b32_dpp %0, %1 row_xmask:1"): OLD,
            with_odd_lanes_off("v_mov_b32_dpp %0, %1 row_xmask:1 fi:1"): np.where(
                even, LANE + 1, OLD
            ),
            reverse.format("16_b32"): LANE ^ 15,
            reverse.format("x16_b32"): LANE ^ 31,
            with_odd_lanes_off(reverse.format("x16_b32")): OLD,
            with_odd_lanes_off(reverse.format("x16_b32") + " op_sel:[0,1]"): np.where(even, 0, OLD),
            "v_mbcnt_lo_u32_b32 %0, -1, 0\\nv_mbcnt_hi_u32_b32 %0, -1, %0": IN_WAVE,
            "v_readlane_b32 s20, %1, 33\\nv_mov_b32 %0, s20": LANE - IN_WAVE + 1,
        },
        target,
    )


def test_scalar_floats_run_whatever_the_active_lanes(target):
    def scalar(text):
        start = "v_readfirstlane_b32 s20, %1\\ns_mov_b32 exec_lo, 0"
        return f"{start}\\n{text}\\ns_mov_b32 exec_lo, -1\\nv_mov_b32 %0, s20"

    expected = {
        scalar("s_add_f16 s20, s20, 1.0"): halves(3, 0),
        scalar("s_cvt_hi_f32_f16 s20, s20\\ns_fmac_f32 s20, 2.0, s20"): single(-9),
        scalar("s_cmp_lt_f16 s20, 4.0\\ns_cselect_b32 s20, 7, 8"): 7,
        scalar("s_cmp_lt_f16 s20, 1.0\\ns_cselect_b32 s20, 7, 8"): 8,
    }
    check_values(expected, halves(2, -3), 0, target)


SOURCE = """
KERNEL two_halves(GLOBAL Vector<uint16, 2>* out, GLOBAL uint16* x) {
  out[THREAD] = {x[2 * THREAD + 1], x[200 - THREAD]};
}
KERNEL ranged(GLOBAL Vector<uint32, 2>* out, GLOBAL uint32* in, int flags, int records, int skip) {
  const auto buffer = __builtin_amdgcn_make_buffer_rsrc((void*)in, 12, records, flags);
  out[THREAD] = __builtin_amdgcn_raw_buffer_load_b64(buffer, 8 * THREAD, skip, 0);
}
KERNEL registers(GLOBAL int* out) {
  asm volatile("v_mov_b32 %0, v200\\n v_mov_b32 v200, 1" : "=v"(out[THREAD]) :: "v200");
}
"""


def test_a_load_into_half_a_register_keeps_the_other(target):
    out = load(SOURCE, target).run("two_halves", ((64, 2), np.uint16), np.arange(256, dtype="u2"))
    np.testing.assert_array_equal(out.T, [2 * LANE + 1, 200 - LANE])


@pytest.mark.parametrize(
    ("flags", "records", "loaded"),
    [
        (0x00004000, 100, 3),  # up to the stride
        (0x10004000, 1, 128),  # by the index alone
        (0x10004000, 0, 0),
        (0x20004000, 1, 128),  # unchecked, unless the buffer is empty
        (0x20004000, 0, 0),
        (0x30004000, 102, 21),  # by the byte, with the scalar offset
        (0x30000000, 102, 0),  # without a format
    ],
)
def test_the_descriptor_chooses_the_range_check(flags, records, loaded, target):
    values = np.arange(1, 133, dtype=np.uint32)
    settings = np.int32([flags, records, 16])
    out = load(SOURCE, target).run("ranged", (128, np.uint32), values, *settings)
    np.testing.assert_array_equal(out, np.pad(values[4 : 4 + loaded], (0, 128 - loaded)))


def test_each_workgroup_starts_with_poison(target):
    out = DeviceArray.of(np.zeros(64, np.int32))
    load(SOURCE, target).launch("registers", out, grid=(50,))
    assert (out.read() == POISON).all()


@pytest.mark.parametrize("matrix", ["A", "B"])
def test_only_rdna_3_needs_a_factor_in_both_halves_of_the_wave(matrix, target):
    source = """
    #ifdef __GFX11__
    using Factor = Vector<float16, 16>;
    #define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32
    #else
    using Factor = Vector<float16, 8>;
    #define WMMA __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12
    #endif
    KERNEL k(GLOBAL Vector<float, 8>* d, GLOBAL float16* a, GLOBAL float16* b) {
      d[THREAD] = WMMA(Factor(a[THREAD]), Factor(b[THREAD]), Vector<float, 8>(0));
    }"""
    factors = {"A": np.ones(32, np.float16), "B": np.ones(32, np.float16)}
    factors[matrix][16:] = 2

    def product():
        return load(source, target).run("k", (256, np.float32), *factors.values(), block=(32,))

    if target == "gfx1201":
        assert (product() == 24).all()
        return
    with pytest.raises(HipError, match=f"v_wmma.*lanes 16 to 31 of {matrix} do not repeat"):
        product()


def test_a_kernel_for_64_lanes_is_refused(target):
    with pytest.raises(HipError, match="NotSupported: kernel k is built for waves of 64 lanes"):
        load("KERNEL k() {}", target, ("-mwavefrontsize64",))
