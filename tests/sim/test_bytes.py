"""What the pseudocode's test leaves out for 8-bit kernels: modes, SDWA, `clamp` and memory."""

import ml_dtypes
import numpy as np
import pytest
from sim.assembly import LANE, OLD, check_values, halves, single
from sim.hip import HipError, load

OCP = {"fp8": ml_dtypes.float8_e4m3fn, "bf8": ml_dtypes.float8_e5m2}
FNUZ = {"fp8": ml_dtypes.float8_e4m3fnuz, "bf8": ml_dtypes.float8_e5m2fnuz}
FORMATS = {"gfx942": FNUZ, "gfx950": OCP, "gfx1201": OCP}
CONVERSIONS = """
KERNEL widen(GLOBAL Vector<float, 8>* out, GLOBAL int* in) {{
  const int x = in[THREAD];
  const auto low = __builtin_amdgcn_cvt_pk_f32_{0}(x, false);
  const auto high = __builtin_amdgcn_cvt_pk_f32_{0}(x, true);
  out[THREAD] = {{__builtin_amdgcn_cvt_f32_{0}(x, 0), __builtin_amdgcn_cvt_f32_{0}(x, 1),
                 __builtin_amdgcn_cvt_f32_{0}(x, 2), __builtin_amdgcn_cvt_f32_{0}(x, 3),
                 low[0], low[1], high[0], high[1]}};
}}
KERNEL narrow(GLOBAL int* out, GLOBAL Vector<float, 4>* in, int saturates) {{
  __builtin_amdgcn_s_setreg(1 | 23 << 6, saturates);
  auto x = in[GROUP * 64 + THREAD];
  asm volatile("" : "+v"(x));
  const int low = __builtin_amdgcn_cvt_pk_{0}_f32(x[0], x[1], 0, false);
  out[GROUP * 64 + THREAD] = __builtin_amdgcn_cvt_pk_{0}_f32(x[2], x[3], low, true);
}}"""


def assert_same_floats(actual, expected):
    actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[expected == 0].all()


@pytest.mark.parametrize("kind", OCP)
@pytest.mark.parametrize("target", FORMATS, indirect=True)
def test_every_8_bit_float_is_widened(target, kind):
    values = np.arange(256, dtype=np.uint8).view(FORMATS[target][kind]).reshape(64, 4)
    out = load(CONVERSIONS.format(kind), target).run("widen", ((64, 8), np.float32), values)
    assert_same_floats(out, np.tile(values, 2))


@pytest.mark.parametrize("saturates", [False, True])
@pytest.mark.parametrize("kind", OCP)
@pytest.mark.parametrize("target", FORMATS, indirect=True)
def test_narrowing_at_every_tie_and_beside_it(target, kind, saturates):
    dtype = FORMATS[target][kind]
    bits = (np.arange(1 << 13)[:, None] << 19) + [-1, 0, 1]
    values = bits.astype(np.uint32).view(np.float32).ravel()
    module, grid = load(CONVERSIONS.format(kind), target), (values.size // 256,)
    out = module.run("narrow", (values.size, dtype), values, np.int32(saturates), grid=grid)
    largest = float(ml_dtypes.finfo(dtype).max)
    bounded = saturates & (np.isfinite(values) | (target != "gfx1201"))
    with np.errstate(invalid="ignore"):
        expected = np.where(bounded, values.clip(-largest, largest), values).astype(dtype)
    assert_same_floats(out, expected)


def test_the_overflow_mode_bounds_fp16_but_keeps_its_infinities():
    def saturating(text):
        mode = "s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 1), "
        return f"{mode}1\\n{text}\\n{mode}0"

    expected = {
        saturating("v_cvt_f16_f32 %0, %1"): halves(-65504, 0),
        saturating("v_cvt_f16_f32 %0, %2"): halves(np.inf, 0),
        saturating("v_cvt_pk_f16_f32 %0, %1, %2"): halves(-65504, np.inf),
        "v_cvt_pk_f16_f32 %0, %1, %2": halves(-np.inf, np.inf),
    }
    check_values(expected, single(-1e6), single(np.inf), "gfx950")


def test_no_other_mode_may_be_set():
    with pytest.raises(HipError, match=r"s_setreg.*unknown instruction"):
        check_values({"s_setreg_imm32_b32 hwreg(HW_REG_MODE, 23, 2), 1": OLD}, 0, 0)


@pytest.mark.parametrize(
    ("target", "signed"),
    [("gfx90a", "i8 %0, %1, %1, %2"), ("gfx1100", "iu8 %0, %1, %1, %2 neg_lo:[1,1,0]")],
    indirect=["target"],
)
def test_dot_products_wrap_unless_clamped(target, signed):
    expected = {
        f"v_dot4_i32_{signed}": 2**31 - 1 + 4 * 128**2,
        f"v_dot4_i32_{signed} clamp": 2**31 - 1,
        "v_dot4_u32_u8 %0, %1, %1, -2": 4 * 128**2 - 2,
        "v_dot4_u32_u8 %0, %1, %1, -2 clamp": 2**32 - 1,
    }
    check_values(expected, 0x80808080, 2**31 - 1, target)


TRANSPOSING = """
KERNEL bytes(GLOBAL Vector<int, 2>* out, GLOBAL Vector<int, 2>* in, GLOBAL uint32* at, int lanes) {
  if (THREAD < lanes) out[THREAD] = __builtin_amdgcn_global_load_tr_b64_v2i32(in + at[THREAD]);
}
KERNEL halves(GLOBAL Vector<short, 8>* out, GLOBAL Vector<short, 8>* in, GLOBAL uint32* at, int) {
  out[THREAD] = __builtin_amdgcn_global_load_tr_b128_v8i16(in + at[THREAD]);
}"""


@pytest.mark.parametrize(
    ("kernel", "dtype", "rows", "sides"),
    [
        ("bytes", np.uint8, LANE // 8 * 4 + LANE % 4, LANE // 4 % 2),
        ("halves", np.uint16, LANE // 16 * 8 + LANE % 8, LANE // 8 % 2),
    ],
)
def test_a_transposing_load_gives_each_lane_half_a_column(kernel, dtype, rows, sides):
    matrix = np.random.default_rng(0).integers(1 << 16, size=(32, 16)).astype(dtype)
    inputs = matrix, 2 * rows + sides, np.int32(64)
    out = load(TRANSPOSING, "gfx1201").run(kernel, ((4, 16, 8), dtype), *inputs)
    np.testing.assert_array_equal(out, matrix.reshape(4, 8, 16).swapaxes(1, 2))


def test_a_transposing_load_needs_the_whole_wave():
    with pytest.raises(HipError, match=r"global_load_tr_b64.*needs all lanes"):
        load(TRANSPOSING, "gfx1201").run("bytes", (128, np.int32), LANE, 0 * LANE, np.int32(31))


NARROW_ACCESSES = """
KERNEL k(GLOBAL Vector<short, 2>* out, GLOBAL signed char* in) {
  SHARED signed char shared[128];
  const auto buffer = __builtin_amdgcn_make_buffer_rsrc((void*)in, 0, 127, RAW_BUFFER);
  shared[THREAD] = in[THREAD];
  shared[64 + THREAD] = __builtin_amdgcn_raw_buffer_load_b8(buffer, 64 + THREAD, 0, 0);
  BARRIER;
  out[THREAD] = {shared[127 - THREAD], short(shared[THREAD ^ 5] & 0xff)};
  out[64 + THREAD] = {short(in[127 - THREAD] & 0xff), in[THREAD ^ 5]};
}"""


def test_bytes_are_loaded_into_halves_with_or_without_their_sign(target):
    values = np.random.default_rng(0).integers(-128, 128, 128).astype(np.int8)
    out = load(NARROW_ACCESSES, target).run("k", ((2, 64, 2), np.int16), values)
    far, near = values[127 - LANE], values[LANE ^ 5]
    expected = [[far * (LANE > 0), near.view(np.uint8)], [far.view(np.uint8), near]]
    np.testing.assert_array_equal(out.swapaxes(1, 2), expected)
