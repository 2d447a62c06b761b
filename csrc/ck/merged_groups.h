// Narrow groups that are multiplied as one, by weights that are zero off the diagonal.
#pragma once

#include "ck/matrices.h"
#include "ck/tile_shuffle.h"

namespace ckconv {

// Where a group's own block lies in the weights' matrix.
struct Diagonal {
  index_t own_columns;
  index_t own_depth;  // For each tap.
  index_t tap_depth;  // Of all the merged groups.
};

// Zero in the padding.
__device__ float element_of(const auto* data, const auto& matrix, index_t row, index_t column) {
  const auto [offset, exists] = locate(matrix, row, column);
  return exists ? ck::type_convert<float>(data[offset]) : 0;
}

// Zero times another group's infinity or NaN is NaN, so such a sum is formed again, from its own
// group's term(column, k) for each k from `begin` to `end`, and given to any finish(column, sum).
template <index_t kSize>
__device__ void keep_groups_apart(Vector<float, kSize>& sums, index_t first_column,
                                  const Diagonal& diagonal, index_t begin, index_t end,
                                  const auto& term, const auto&... finish) {
#pragma unroll
  for (index_t i = 0; i < kSize; ++i) {
    if (__builtin_expect(sums.lanes[i] == sums.lanes[i], true)) continue;
    const index_t column = first_column + i;
    const index_t own_start = column / diagonal.own_columns * diagonal.own_depth;
    float sum = 0;
#pragma unroll 1
    for (index_t k = begin; k < end; ++k) {
      const index_t channel = k % diagonal.tap_depth - own_start;
      if (channel >= 0 && channel < diagonal.own_depth) sum += term(column, k);
    }
    ((sum = finish(column, sum)), ...);
    sums.lanes[i] = sum;
  }
}

}  // namespace ckconv
