"""Every MFMA shape, with the register layout of AMD's ISA manuals."""

import ml_dtypes
import numpy as np
import pytest
from sim.hip import counters, load

TYPES = {
    "f32": np.float32,
    "xf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "i8": np.int8,
    "f8f6f4": ml_dtypes.float8_e4m3fn,
}
# Size, depth and blocks, by input type.
COMMON = {
    "f32": [(32, 1, 2), (16, 1, 4), (4, 1, 16), (32, 2, 1), (16, 4, 1)],
    "f16": [(32, 4, 2), (16, 4, 4), (4, 4, 16), (32, 8, 1), (16, 16, 1)],
    "bf16": [(32, 4, 2), (16, 4, 4), (4, 4, 16), (32, 8, 1), (16, 16, 1)],
    "i8": [(32, 4, 2), (16, 4, 4), (4, 4, 16)],
}
OWN = {
    "gfx90a": {
        "bf16": [(32, 2, 2), (16, 2, 4), (4, 2, 16), (32, 4, 1), (16, 8, 1)],
        "i8": [(32, 8, 1), (16, 16, 1)],
    },
    "gfx942": {"xf32": [(16, 8, 1), (32, 4, 1)], "i8": [(32, 16, 1), (16, 32, 1)]},
    "gfx950": {
        "f16": [(16, 32, 1), (32, 16, 1)],
        "bf16": [(16, 32, 1), (32, 16, 1)],
        "i8": [(32, 16, 1), (16, 32, 1), (32, 32, 1), (16, 64, 1)],
        "f8f6f4": [(32, 64, 1), (16, 128, 1)],
    },
}


def mnemonic(target, kind, size, depth, blocks):
    shape = f"v_mfma_{'i32' if kind == 'i8' else 'f32'}_{size}x{size}x{depth}"
    if target == "gfx90a":
        return shape + kind + "_1k" * (kind == "bf16" and size * depth * blocks == 256)
    return shape + f"_{blocks}b" * (blocks > 1) + f"_{kind}"


def input_lanes(matrices):
    """From (block, row of A or column of B, k) to (lane, item)."""
    blocks, size, _ = matrices.shape
    split = matrices.reshape(blocks, size, 64 // (blocks * size), -1)
    return split.transpose(2, 0, 1, 3).reshape(64, -1)


def result_lanes(matrices):
    """From (block, row, column) to (lane, register)."""
    size = matrices.shape[1]
    lanes = np.empty((64, matrices.size // 64), matrices.dtype)
    block, i, j = np.indices(matrices.shape)
    lane, register = {
        4: (4 * block + j, i),
        16: (16 * (i // 4) + j, 4 * block + i % 4),
        32: (32 * (i // 4 % 2) + j, 16 * block + 4 * (i // 8) + i % 4),
    }[size]
    lanes[lane, register] = matrices
    return lanes


def multiply(target, kind, a, b, c, modifiers=""):
    blocks, size, depth = a.shape
    a, b, c = (
        input_lanes(a.astype(TYPES[kind])),
        input_lanes(b.astype(TYPES[kind])),
        result_lanes(c.astype(np.int32 if kind == "i8" else np.float32)),
    )
    dwords = a[0].nbytes // 4
    source = f"""
      using In = {f"Vector<uint32, {dwords}>" if dwords > 1 else "uint32"};
      using Out = Vector<float, {c.shape[1]}>;
      KERNEL k(GLOBAL Out* d, GLOBAL In* a, GLOBAL In* b, GLOBAL Out* c) {{
        Out sum;
        asm("{mnemonic(target, kind, size, depth, blocks)} %0, %1, %2, %3 {modifiers}"
            : "=&a"(sum) : "v"(a[THREAD]), "v"(b[THREAD]), "a"(c[THREAD]));
        d[THREAD] = sum;
      }}"""
    return load(source, target).run("k", (c.shape, c.dtype), a, b, c)


def operands(size, depth, blocks):
    random = np.random.default_rng(0)
    return (random.integers(-9, 10, (blocks, size, n)) for n in (depth, depth, size))


def test_every_shape(instinct):
    for kind, shapes in (*COMMON.items(), *OWN[instinct].items()):
        for shape in shapes:
            a, b, c = operands(*shape)
            before = counters()
            actual = multiply(instinct, kind, a, b, c)
            expected = result_lanes(a @ b.swapaxes(1, 2) + c)
            np.testing.assert_array_equal(actual, expected, err_msg=f"{kind} {shape}")
            assert (counters() - before)[1] == 1


@pytest.mark.parametrize(
    ("modifiers", "a_blocks", "b_blocks"),
    [
        ("cbsz:1 abid:1", [1, 1, 3, 3], [0, 1, 2, 3]),
        ("cbsz:2 abid:2 blgp:2", [2, 2, 2, 2], [2, 3, 2, 3]),
        ("blgp:3", [0, 1, 2, 3], [1, 2, 3, 0]),
        ("blgp:5", [0, 1, 2, 3], [1, 1, 1, 1]),
    ],
)
def test_broadcasts(modifiers, a_blocks, b_blocks):
    a, b, c = operands(16, 4, 4)
    expected = result_lanes(a[a_blocks] @ b[b_blocks].swapaxes(1, 2) + c)
    np.testing.assert_array_equal(multiply("gfx942", "f16", a, b, c, modifiers), expected)


def test_xf32_keeps_ten_mantissa_bits():
    a, ones = np.full((1, 16, 8), 1 + 2**-10 + 2**-12), np.ones((1, 16, 8))
    assert (multiply("gfx942", "xf32", a, ones, np.zeros((1, 16, 16))) == 8 + 2**-7).all()


def test_only_gfx90a_flushes_subnormal_fp16(instinct):
    a, ones = np.full((1, 16, 16), 2**-20), np.ones((1, 16, 16))
    expected = 0 if instinct == "gfx90a" else 2**-16
    assert (multiply(instinct, "f16", a, ones, 0 * ones) == expected).all()
