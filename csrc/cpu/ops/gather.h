// A copy in which each axis of the output picks its place in the input by itself.
#pragma once

#include <algorithm>
#include <cstring>
#include <vector>

#include "cpu/kernels.h"

namespace ckconv::cpu {

// Neighbouring indices of an output axis, whose offsets in the input are evenly spaced.
struct Stretch {
  static constexpr int64_t kFill = -1;

  int64_t count;
  int64_t offset;  // In elements, or kFill with a stride of 0.
  int64_t stride;
};

using GatherAxis = std::vector<Stretch>;

// An element of y is the one of x at the sum of its axes' offsets, or `fill` if an axis says so.
void gather(DType dtype, const std::vector<GatherAxis>& axes, float fill, const void* x, void* y,
            const ParallelFor& parallel_for);

// A pixel of a few channels takes less time than a call to memcpy. Returns the end of the copy.
template <class T>
T* copy_run(const T* from, int64_t count, T* to) {
  constexpr int64_t kVector = 16 / sizeof(T);
  if (count < kVector || count > 2 * kVector) return std::copy_n(from, count, to);
  std::memcpy(to, from, 16);
  std::memcpy(to + count - kVector, from + count - kVector, 16);
  return to + count;
}

}  // namespace ckconv::cpu
