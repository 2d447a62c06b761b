"""Whole C++ kernels: launch inputs, control flow, calls, and each kind of memory."""

import numpy as np
import pytest
from sim.hip import POISON, DeviceArray, counters, load

SOURCE = """
KERNEL coordinates(GLOBAL Vector<uint32, 8>* out) {
  const uint32 x = GROUP * __builtin_amdgcn_workgroup_size_x() + THREAD;
  const uint32 y = __builtin_amdgcn_workgroup_id_y() * __builtin_amdgcn_workgroup_size_y() +
                   __builtin_amdgcn_workitem_id_y();
  const uint32 z = __builtin_amdgcn_workgroup_id_z() * __builtin_amdgcn_workgroup_size_z() +
                   __builtin_amdgcn_workitem_id_z();
  const uint32 width = __builtin_amdgcn_grid_size_x(), height = __builtin_amdgcn_grid_size_y();
  out[(z * height + y) * width + x] = {z, y, x, width, height, 0, 0, 0};
}

KERNEL collatz(GLOBAL int* out) {
  int steps = 0;
  for (uint64 n = THREAD + 1; n != 1; ++steps) n = n % 2 ? 3 * n + 1 : n / 2;
  out[THREAD] = steps;
}

int primes[] = {2, 3, 5, 7, 11, 13, 17, 19};
int* volatile primes_by_relocation = primes;
static const int kSquares[] = {0, 1, 4, 9, 16, 25, 36, 49};
[[gnu::noinline]] static int pick(const int* anywhere, int i) { return anywhere[i]; }
[[gnu::noinline]] static int fibonacci(int n) {
  return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2);
}
KERNEL address_spaces(GLOBAL Vector<int, 8>* out, int three) {
  SHARED int shared[128];
  int own[40];
  for (int i = 0; i < 40; ++i) own[i] = i * THREAD;
  Vector<int, 32> registers;
  for (int i = 0; i < 32; ++i) registers[i] = (i ^ THREAD) * three;
  registers[three + 1] = -1;
  shared[THREAD] = 2 * THREAD;
  BARRIER;
  out[THREAD] = {pick(own, THREAD % 40), pick((int*)shared, 127 - THREAD),
                 pick(kSquares, THREAD % 8), pick(primes_by_relocation, THREAD % 8),
                 fibonacci(THREAD % 8), own[three], registers[three], registers[7 - three]};
}

#define FETCH(op, at, value) __scoped_atomic_fetch_##op(at, value, __ATOMIC_RELAXED, 1)
KERNEL atomics(GLOBAL int* tickets, GLOBAL int* ints, GLOBAL uint64* wide, GLOBAL float* sum) {
  SHARED int count;
  const int i = GROUP * 128 + THREAD;
  if (THREAD == 0) count = 0;
  BARRIER;
  FETCH(add, &count, THREAD);
  BARRIER;
  tickets[i] = FETCH(add, ints, 1);
  FETCH(min, ints + 1, 5 - i);
  FETCH(or, ints + 2, 1 << i % 20);
  FETCH(nand, ints + 3, -1);  // a compare-and-swap loop
  FETCH(max, ints + 4, count);
  FETCH(add, wide, uint64(i) << 28);
  FETCH(add, sum, 0.5f);
}

KERNEL buffer_load(GLOBAL Vector<uint32, 4>* out, GLOBAL uint32* in, int bytes, int skip) {
  out[THREAD] = __builtin_amdgcn_raw_buffer_load_b128(BUFFER(in, bytes), 16 * THREAD, skip, 0);
}
KERNEL buffer_store(GLOBAL uint32* out, int bytes, int skip) {
  __builtin_amdgcn_raw_buffer_store_b128({7, 7, 7, 7}, BUFFER(out, bytes), 16 * THREAD, skip, 0);
}
#ifdef __GFX9__
KERNEL buffer_to_lds(GLOBAL uint32* out, GLOBAL uint32* in, int bytes) {
  SHARED uint32 shared[64];
  const auto buffer = BUFFER(in, bytes);
  __builtin_amdgcn_raw_ptr_buffer_load_lds(buffer, shared, 4, 4 * (63 - THREAD), 0, 0, 0);
  __builtin_amdgcn_s_waitcnt(0);  // The compiler leaves this one to the programmer.
  out[THREAD] = shared[THREAD];
}
#endif
"""


def test_a_three_dimensional_launch_with_partial_waves(target):
    out = load(SOURCE, target).run(
        "coordinates", ((8, 21, 10, 8), np.uint32), grid=(2, 3, 4), block=(5, 7, 2)
    )
    np.testing.assert_array_equal(np.moveaxis(out[..., :3], -1, 0), np.indices((8, 21, 10)))
    assert (out[..., 3:5] == [10, 21]).all()


def test_lanes_leave_a_loop_at_different_times(target):
    def steps(n):
        return 0 if n == 1 else 1 + steps(3 * n + 1 if n % 2 else n // 2)

    out = load(SOURCE, target).run("collatz", (64, np.int32))
    assert out.tolist() == [steps(n + 1) for n in range(64)]


@pytest.mark.parametrize(
    "flags",
    [(), ("-O0",), ("-mllvm", "-amdgpu-kernarg-preload-count=4")],
    ids=["optimized", "unoptimized", "preloaded"],
)
def test_calls_reach_scratch_lds_and_constants(flags, target):
    module = load(SOURCE, target, flags)
    out = module.run("address_spaces", ((128, 8), np.int32), np.int32(3), block=(128,))
    i = np.arange(128)
    primes = np.resize([2, 3, 5, 7, 11, 13, 17, 19], 128)
    fibonacci = np.resize([0, 1, 1, 2, 3, 5, 8, 13], 128)
    expected = [i % 40 * i, 2 * (127 - i), (i % 8) ** 2, primes, fibonacci, 3 * i, (3 ^ i) * 3]
    np.testing.assert_array_equal(out.T, [*expected, np.full(128, -1)])


@pytest.mark.parametrize("strategy", ["None", "DPP", "Iterative"])
def test_atomics_across_workgroups(strategy, target):
    flags = ("-munsafe-fp-atomics", "-mllvm", f"-amdgpu-atomic-optimizer-strategy={strategy}")
    count = 9 * 128
    totals = [DeviceArray.of(x) for x in (np.zeros(5, np.int32), np.uint64([0]), np.float32([0]))]
    tickets = load(SOURCE, target, flags).run(
        "atomics", (count, np.int32), *totals, grid=(9,), block=(128,)
    )
    assert sorted(tickets) == list(range(count))
    assert [total.read().tolist() for total in totals] == [
        [count, 6 - count, 2**20 - 1, 0, sum(range(128))],
        [sum(range(count)) << 28],
        [count / 2],
    ]


@pytest.mark.parametrize(("size", "skip"), [(1024, 0), (40, 0), (42, 0), (100, 32), (0, 0)])
def test_a_buffer_checks_each_dword_against_its_size(size, skip, target):
    module, values = load(SOURCE, target), np.arange(1, 257, dtype=np.uint32)
    sizes, inside = (np.int32(size), np.int32(skip)), values[skip // 4 : size // 4]
    before = counters()
    stored = module.run("buffer_store", (256, np.uint32), *sizes)
    assert (counters() - before)[3] == inside.nbytes
    np.testing.assert_array_equal(stored, np.where(np.isin(values, inside), 7, POISON))
    loaded = module.run("buffer_load", (256, np.uint32), values, *sizes)
    np.testing.assert_array_equal(loaded, np.pad(inside, (0, 256 - len(inside))))


def test_a_load_to_lds_writes_zero_for_lanes_out_of_range(instinct):
    values = np.arange(1, 41, dtype=np.uint32)
    out = load(SOURCE, instinct).run("buffer_to_lds", (64, np.uint32), values, np.int32(160))
    np.testing.assert_array_equal(out, np.pad(values, (0, 24))[::-1])
