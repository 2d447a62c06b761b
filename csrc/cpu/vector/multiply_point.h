// The register-tiled product of two dense matrices. Its reductions are short, so it has no tables
// and no epilogue to set up.
#pragma once

#include "cpu/vector/multiply.h"
#include "cpu/winograd/forms.h"

namespace ckconv::cpu {
namespace {

// Covers the rows from `row` on with `tiles` tiles, whose heights differ by one at most.
template <int Rows, int Vectors>
void multiply_point_rows(const PointProduct& product, int64_t row, int64_t tiles, Prefetcher first,
                         Prefetcher second) {
  constexpr int kWidth = Vectors * kLanes;
  const int64_t a_stride = product.a_stride, a_step = product.a_step;
  for (; tiles > 0 && product.rows - row > tiles * (Rows - 1); --tiles, row += Rows) {
    Vec sums[Rows][Vectors];
    CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
      CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = Vec{};
    }
    const float *a = product.a + row * a_stride, *b = product.b;
    const auto value_of = [&](int r) { return a[r * a_stride]; };
    int64_t left = product.depth;
    Prefetcher next_a{reinterpret_cast<uintptr_t>(a + Rows * a_stride), Rows * kStepsTogether * 2};
    for (; left >= kStepsTogether; left -= kStepsTogether) {
      CKCONV_UNROLL for (int k = 0; k < kStepsTogether; ++k, a += a_step, b += kWidth) {
        if (k % 2 == 0) next_a.advance();
        (k % 2 ? first : second).advance();
        add_step(value_of, b, sums);
      }
    }
    for (; left > 0; --left, a += a_step, b += kWidth) add_step(value_of, b, sums);

    float* kept = product.sums + row * kWidth;
    if (product.resume) add_kept_sums(sums, kept);
    keep_sums(sums, kept);
  }
  if constexpr (Rows > 1) {
    if (tiles > 0) multiply_point_rows<Rows - 1, Vectors>(product, row, tiles, first, second);
  }
}

template <int Vectors = kTileVectors>
void multiply_point(const PointProduct& product) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes) return multiply_point<Vectors - 1>(product);
  }
  const int64_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  const float share = 2.0f / float(tiles * product.depth);
  const auto spread = [&](const ByteRange& ahead) {
    return Prefetcher{ahead.address,
                      smaller(int64_t(float(ahead.size) * share + 0.9f), kCacheLine)};
  };
  multiply_point_rows<kTileRows, Vectors>(product, 0, tiles, spread(product.ahead[0]),
                                          spread(product.ahead[1]));
}

}  // namespace
}  // namespace ckconv::cpu
