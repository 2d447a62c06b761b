"""Matrix instructions on bytes, at the values that the test of their layouts does not reach."""

import numpy as np
import pytest
from sim.oracle.bench import EXEC, SCALARS, Bench, Registers

LARGEST, LEAST = 2**31 - 1, -(2**31)


def run(target, cases):
    """Gives D of each (line, A, B, C), where each operand has one value in all of its elements."""
    bench = Bench(target, [line for line, *_ in cases], 32)
    scalars = np.zeros((1, SCALARS), np.uint32)
    scalars[:, EXEC : EXEC + bench.lanes // 32] = 0xFFFFFFFF
    results = []
    for line, a, b, c in cases:
        values = np.array([c, a % 256 * 0x01010101, b % 256 * 0x01010101, 0]).astype(np.uint32)
        vectors = np.tile(values.repeat(8), (1, bench.lanes, 1))
        after = bench.run(line, "v_", Registers(scalars, vectors))
        (result,) = np.unique(after.vectors[..., :4].view(np.int32))
        results.append(result)
    return results


def test_mfma_sums_are_exact_and_wrap():
    line = "v_mfma_i32_16x16x64_i8 v[0:3], v[8:11], v[16:19], "
    cases = [
        (line + "v[0:3]", -128, -128, 2**30 + 1),
        (line + "v[0:3]", 127, 127, LARGEST),
        (line + "-3", -128, 127, 99),
    ]
    expected = [2**30 + 2**20 + 1, LEAST + 64 * 127 * 127 - 1, -64 * 128 * 127 - 3]
    assert run("gfx950", cases) == expected


@pytest.mark.parametrize(("target", "last"), [("gfx1151", 3), ("gfx1201", 1)])
def test_wmma_sums_are_exact_and_wrap_unless_clamped(target, last):
    line = f"v_wmma_i32_16x16x16_iu8 v[0:7], v[8:{8 + last}], v[16:{16 + last}], "
    cases = {
        (line + "v[0:7]", 255, 255, 2**30 + 1): 2**30 + 1 + 16 * 255 * 255,
        (line + "v[0:7]", 1, 1, LARGEST): LEAST + 15,
        (line + "v[0:7] clamp", 1, 1, LARGEST): LARGEST,
        (line + "v[0:7] neg_lo:[0,1,0] clamp", 255, -128, LEAST + 5): LEAST,
        (line + "v[0:7] neg_lo:[0,1,0] clamp", 255, -128, 5): 5 - 16 * 255 * 128,
        (line + "-3 neg_lo:[1,0,0]", -128, 255, 99): -3 - 16 * 255 * 128,
    }
    assert run(target, cases) == [*cases.values()]
