"""A kernel that never ends is a fault, and one that only takes long is not."""

import numpy as np
import pytest
from sim.hip import DeviceArray, HipError, counters, load

PATIENCE = 2**24
SOURCE = """
#define IDLE asm volatile(".rept 100\\n s_nop 0\\n .endr")
KERNEL counts(GLOBAL int* out, uint64 odd) {
  if (GROUP < 2) return;
  for (uint64 i = 0; i != odd; i += 2) asm volatile("s_nop 7" : "+s"(i));
}
KERNEL polls(GLOBAL volatile int* flag) {
  while (*flag != 1) IDLE;
}
KERNEL circles(GLOBAL volatile int* out) {
  for (int i = 0;; ++i) { out[i % 4096] = i; IDLE; BARRIER; }
}
KERNEL sums(GLOBAL int* out, GLOBAL volatile uint8* x, int count) {
  int sum = 0;
  for (int i = 0; i < count; ++i) { sum += x[i]; IDLE; }
  *out = sum;
}
KERNEL sums_scalars(GLOBAL int* out, __attribute__((address_space(4))) int* x, int count) {
  int sum = 0;
  for (int i = 0; i < count; ++i) { sum += x[i]; IDLE; }
  *out = sum;
}
KERNEL idles(GLOBAL int* out, int count) {
  for (int i = 0; i < count; ++i) IDLE;
  out[GROUP] = 1;
}
KERNEL hands_over(GLOBAL volatile int* flag) {
  if (THREAD == 127) *flag = 1;
  if (THREAD == 0) while (*flag != 1) IDLE;
}
"""
LONG = PATIENCE // 80


def never_ends(kernel, *arguments, **launch):
    with pytest.raises(HipError, match=r"`s_c?branch.*` at 0x\w+: the kernel never ends") as raised:
        load(SOURCE).run(kernel, (4096, np.int32), *arguments, **launch)
    return str(raised.value)


def test_a_loop_that_misses_its_end_is_named_alike_in_each_run():
    first, second = (never_ends("counts", np.uint64(1), grid=(4,)) for _ in range(2))
    assert "kernel counts, workgroup (2, 0, 0), wave 0" in first
    assert first == second


@pytest.mark.parametrize("kernel", ["polls", "circles"])
def test_going_over_the_same_memory_is_no_progress(kernel):
    never_ends(kernel, block=(128 if kernel == "circles" else 1,))


@pytest.mark.parametrize(("kernel", "dtype"), [("sums", np.uint8), ("sums_scalars", np.int32)])
def test_a_wave_may_run_for_as_long_as_it_reaches_new_memory(kernel, dtype):
    before = counters()
    out = load(SOURCE).run(kernel, (1, np.int32), np.ones(LONG, dtype), np.int32(LONG), block=(1,))
    assert out[0] == LONG
    assert (counters() - before)[0] > 1.2 * PATIENCE


def test_the_size_of_a_launch_does_not_count():
    out = load(SOURCE).run("idles", (16, np.int32), np.int32(LONG // 4), grid=(16,))
    assert (out == 1).all()


def test_a_wave_may_poll_for_a_later_one():
    flag = DeviceArray.of(np.int32([0]))
    load(SOURCE).launch("hands_over", flag, block=(128,))
    assert flag.read()[0] == 1
