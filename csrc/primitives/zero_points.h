// Takes the zero points off a tile of integer sums, so that the factors can stay bytes:
//
//   sum((x - xz) (w - wz)) = sum(x w) - xz sum(w) - wz sum(x - xz)
//
// Padding, and what lies past the depth, has x = xz. It thus adds nothing.
#pragma once

#include "primitives/coding.h"
#include "primitives/matrix_unit.h"

namespace ckconv::primitives {

// The sum of each line of a factor. Neighbouring threads share a line out.
template <int kLines, int kDepth>
class LineSums {
 public:
  // Of each element of a tile, less `zero`.
  __device__ void add(const uint8_t* tile, int stride, int zero) {
    const auto words =
        Packed<uint32_t, kPart / 4>::load(tile + line() * stride + part() * kPart, 0);
#pragma unroll
    for (int i = 0; i < kPart / 4; ++i) sum_ = add_quad_product(words[i], 0x01010101, sum_);
    sum_ -= zero * kPart;
  }

  __device__ void store(int (&totals)[kLines], int factor) const {
    int total = sum_;
#pragma unroll
    for (int mask = 1; mask < kParts; mask *= 2) {
      total += bit_cast<int>(exchange(bit_cast<float>(total), mask));
    }
    if (part() == 0) totals[line()] = total * factor;
  }

 private:
  static constexpr int kParts = kTileThreads / kLines, kPart = kDepth / kParts;

  __device__ static int line() { return unsigned(thread_index()) / kParts; }
  __device__ static int part() { return unsigned(thread_index()) % kParts; }

  int sum_ = 0;
};

// Floats have none.
template <Type kType, int kRows, int kColumns, int kDepth>
struct ZeroPoints {
  __device__ void add(const Coding<kType>&, const void*, const void*, int) {}
  __device__ void share(const Coding<kType>&) const {}
  __device__ auto taken_off(const Coding<kType>&, int, int, auto sums) const { return sums; }
};

template <int kRows, int kColumns, int kDepth>
class ZeroPoints<Type::int8, kRows, kColumns, kDepth> {
 public:
  // A step's tiles, in shared memory.
  __device__ void add(const Coding<Type::int8>& coding, const uint8_t* x, const uint8_t* w,
                      int stride) {
    columns_.add(w, stride, 0);
    if (coding.has_w_zeros()) rows_.add(x, stride, coding.x_zero());
  }

  // After the last step. A barrier has to follow.
  __device__ void share(const Coding<Type::int8>& coding) const {
    columns_.store(terms().columns, coding.x_zero());
    if (coding.has_w_zeros()) rows_.store(terms().rows, 1);
  }

  template <int kWidth>
  __device__ Lanes<kWidth, int> taken_off(const Coding<Type::int8>& coding, int row, int column,
                                          Lanes<kWidth, int> sums) const {
    const auto of_columns = load_words<kWidth, int>(terms().columns, column);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums.at[i] -= of_columns.at[i];
    if (!coding.has_w_zeros()) return sums;
    const auto w_zeros = coding.template w_zeros<kWidth>(column);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums.at[i] -= w_zeros.at[i] * terms().rows[row];
    return sums;
  }

 private:
  struct Terms {
    alignas(16) int rows[kRows];
    alignas(16) int columns[kColumns];
  };

  __device__ static Terms& terms() {
    __shared__ Terms memory;
    return memory;
  }

  LineSums<kRows, kDepth> rows_;
  LineSums<kColumns, kDepth> columns_;
};

}  // namespace ckconv::primitives
