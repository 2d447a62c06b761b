// The second pass of a split reduction. It adds slabs of sums in a fixed order.
#pragma once

#include "primitives/quantized_epilogue.h"

namespace ckconv::primitives {

// For slabs of the result's shape, whose sums go through a convolution's epilogue.
template <typename Ending, int kWidth>
struct FinishRows {
  static constexpr int kThreads = 256, kRounds = kWidth == 1 ? 4 : 1;

  const void* partials;
  int64_t elements;
  int channels, splits;
  Ending epilogue;

  __device__ void run() const {
#pragma unroll 1
    for (int round = 0; round < kRounds; ++round) {
      const int64_t vector = (int64_t{workgroup_x()} * kRounds + round) * kThreads + thread_index();
      const int64_t offset = vector * kWidth;
      if (offset >= elements) return;
      const Lanes<kWidth> sums = sums_at(offset);
      int64_t row = offset;
      epilogue.store(sums, take_digit<int64_t>(row, channels), offset);
    }
  }

 private:
  __device__ Lanes<kWidth> sums_at(int64_t offset) const {
    if constexpr (requires { epilogue.factors; }) {
      if (!is_fp8(epilogue.factors.type)) return epilogue.in_floats(total<int>(offset));
    }
    return total<float>(offset);
  }

  template <typename Sum>
  __device__ Lanes<kWidth, Sum> total(int64_t offset) const {
    auto sums = load_words<kWidth, Sum>(partials, offset);
#pragma unroll 4
    for (int split = 1; split < splits; ++split) {
      sums += load_words<kWidth, Sum>(partials, split * elements + offset);
    }
    return sums;
  }
};

// For a gradient that sums over the batch. Threads share out the slabs, as there may be thousands.
struct SumPartials {
  static constexpr int kColumns = 32, kShares = 8, kThreads = kColumns * kShares;

  const float* partials;
  Tensor y;
  int64_t elements;
  int splits;
  int pieces;  // An empty batch has none, and leaves the slabs unwritten.

  __device__ void run() const {
    __shared__ float shares[kShares][kColumns];
    const int column = thread_index() % kColumns, share = thread_index() / kColumns;
    const int64_t offset = int64_t{workgroup_x()} * kColumns + column;
    float sum = 0;
    if (offset < elements && pieces > 0) {
#pragma unroll 4
      for (int split = share; split < splits; split += kShares) {
        sum += partials[split * elements + offset];
      }
    }
    shares[share][column] = sum;
    synchronize();
    if (offset >= elements || share > 0) return;
#pragma unroll
    for (int other = 1; other < kShares; ++other) sum += shares[other][column];
    y.store(offset, sum);
  }
};

}  // namespace ckconv::primitives
