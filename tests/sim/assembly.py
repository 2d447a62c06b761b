"""Runs lines of assembly on 64 threads."""

import numpy as np
from sim.hip import RADEONS, load

LANE = np.arange(64, dtype=np.uint32)
OLD = 0xAAAABBBB
HALF_REGISTERS = ("-Xclang", "-target-feature", "-Xclang", "+real-true16")


def run(instructions, a, b, target="gfx942"):
    """Each instruction's %0, which starts as OLD; %1 and %2 are `a` and `b`."""
    wait = "s_wait_dscnt 0" if target.startswith("gfx12") else "s_waitcnt lgkmcnt(0)"
    steps = "".join(
        f"""{{ uint32 d = {OLD}, a = x[THREAD], b = y[THREAD];
               asm volatile("{text}\\n{wait}"
                            : "+v"(d), "+v"(a), "+v"(b) :: "vcc", "s20", "s21", "v20", "v21");
               out[{i} * 64 + THREAD] = d; }}"""
        for i, text in enumerate(instructions)
    )
    source = f"KERNEL k(GLOBAL uint32* out, GLOBAL uint32* x, GLOBAL uint32* y) {{ {steps} }}"
    inputs = (np.broadcast_to(np.uint32(value), 64) for value in (a, b))
    module = load(source, target, HALF_REGISTERS if target in RADEONS else ())
    rows = module.run("k", ((len(instructions), 64), np.uint32), *inputs)
    return dict(zip(instructions, rows, strict=True))


def check_values(expected, a, b, target="gfx942"):
    actual = {text: {*row.tolist()} for text, row in run(expected, a, b, target).items()}
    assert actual == {text: {value} for text, value in expected.items()}


def check_lanes(expected, target="gfx942"):
    for text, row in run(expected, LANE, LANE + 100, target).items():
        np.testing.assert_array_equal(row, expected[text], err_msg=text)


def halves(low, high):
    return int(np.float16([low, high]).view(np.uint32)[0])


def single(value):
    return int(np.float32(value).view(np.uint32))
