// A matrix product with so few columns that they would leave most lanes idle. The reduction lies on
// the lanes instead, and each sum is gathered from them at the end.
#pragma once

#include "cpu/support/vector_path.h"
#include "cpu/vector/move.h"
#include "cpu/vector/multiply.h"
#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

template <int Columns>
CKCONV_INLINE void dot_tile(const Product& product, int64_t b_stride, int64_t first_row,
                            int64_t first_column) {
  constexpr int kSums = kTileRows * Columns, kSquares = (kSums + kLanes - 1) / kLanes;
  const int64_t rows = smaller(kTileRows, product.rows - first_row);
  Vec sums[kSquares * kLanes];
  _Pragma("GCC unroll 32") for (Vec& sum : sums) sum = Vec{};
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    const float* const* starts = product.a + segment * product.rows + first_row;
    if (!starts[0]) continue;
    // A low tile repeats its last row.
    const float* a[kTileRows];
    CKCONV_UNROLL for (int r = 0; r < kTileRows; ++r) a[r] = starts[smaller(r, rows - 1)];
    const float* b = product.b + first_column * b_stride + segment * product.length;
    for_each_vector(product.length, [&](int64_t k, auto lanes) {
      Vec weights[Columns];
      CKCONV_UNROLL for (int c = 0; c < Columns; ++c) weights[c] =
          load(b + c * b_stride + k, lanes);
      CKCONV_UNROLL for (int r = 0; r < kTileRows; ++r) {
        const Vec values = load(a[r] + k, lanes);
        CKCONV_UNROLL for (int c = 0; c < Columns; ++c) {
          add_product(sums[r * Columns + c], values, weights[c]);
        }
      }
    });
  }

  float totals[kSquares * kLanes];
  CKCONV_UNROLL for (int i = 0; i < kSquares; ++i) {
    store(totals + i * kLanes, sum_of_each(sums + i * kLanes));
  }
  float* kept = product.sums + first_row * kLanes + first_column;
  for (int64_t r = 0; r < rows; ++r, kept += kLanes) {
    CKCONV_UNROLL for (int c = 0; c < Columns; ++c) {
      kept[c] = totals[r * Columns + c] + (product.resume ? kept[c] : 0);
    }
  }
}

// Covers the columns from `column` on with tiles of `Columns`, and what is left with a narrower
// one.
template <int Columns = kTileVectors>
__attribute__((noinline, flatten)) void dot_columns(const Product& product, int64_t b_stride,
                                                    int64_t column) {
  for (; column + Columns <= product.columns; column += Columns) {
    for (int64_t row = 0; row < product.rows; row += kTileRows) {
      dot_tile<Columns>(product, b_stride, row, column);
    }
  }
  if constexpr (Columns > 1) dot_columns<Columns - 1>(product, b_stride, column);
}

void dot(const Product& product, int64_t b_stride) {
  dot_columns(product, b_stride, 0);
  if (!product.output) return;
  finish_panel(product.sums, product.rows, product.row_offsets, product.first_channel,
               product.columns, *product.output);
}

}  // namespace
}  // namespace ckconv::cpu
