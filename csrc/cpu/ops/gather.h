// A copy in which each axis of the output picks its place in the input by itself.
#pragma once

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

}  // namespace ckconv::cpu
