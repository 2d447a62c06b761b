// Winograd's products for so few tiles that the weights are best transformed in registers.
#pragma once

#include "cpu/vector/multiply.h"
#include "cpu/vector/toom_cook.h"
#include "cpu/winograd/forms.h"

namespace ckconv::cpu {
namespace {

template <int Line>
void multiply_one_line(const LineProduct& product) {
  constexpr int kPoints = LineProduct::kPoints, kTaps = LineProduct::kTaps;
  constexpr int kRows = LineProduct::kMostRows, kDepth = LineProduct::kDepth;
  const int64_t width = product.width, tap_stride = product.tap_strides[1];
  Prefetcher next{product.ahead.address, smaller(product.ahead.size / (2 * kDepth), kCacheLine)};
  Vec sums[kPoints][kRows];
  CKCONV_UNROLL for (int p = 0; p < kPoints; ++p) {
    CKCONV_UNROLL for (int r = 0; r < kRows; ++r) sums[p][r] = Vec{};
  }
  const float *a = product.a, *taps[kTaps];
  CKCONV_UNROLL for (int i = 0; i < kTaps; ++i) taps[i] = product.taps + i * product.tap_strides[0];
  CKCONV_ROLLED for (int k = 0; k < kDepth; ++k, ++a) {
    Vec line[kTaps], column[kTaps];
    CKCONV_UNROLL for (int j = 0; j < kTaps; ++j) {
      CKCONV_UNROLL for (int i = 0; i < kTaps; ++i) column[i] = load(taps[i] + j * tap_stride);
      line[j] = value_at<kPoints>(Line, column);
    }
    CKCONV_UNROLL for (int i = 0; i < kTaps; ++i) keep_in_register(taps[i] += width);
    CKCONV_UNROLL for (int p = 0; p < kPoints; ++p) {
      if (p % 3 == 0) next.advance();
      const Vec weights = value_at<kPoints>(p, line);
      CKCONV_UNROLL for (int r = 0; r < kRows; ++r) {
        add_product(sums[p][r], splat(a[p * LineProduct::kPointStride + r * kDepth]), weights);
      }
    }
  }
  CKCONV_UNROLL for (int r = 0; r < kRows; ++r) {
    if (r == product.rows) break;
    CKCONV_UNROLL for (int p = 0; p < kPoints; ++p) {
      float* kept = product.sums.data + p * product.sums.stride + r * width;
      store(kept, product.resume ? sums[p][r] + load(kept) : sums[p][r]);
    }
  }
}

template <int Line = 0>
void multiply_line(const LineProduct& product) {
  if constexpr (Line + 1 < LineProduct::kPoints) {
    if (product.line > Line) return multiply_line<Line + 1>(product);
  }
  multiply_one_line<Line>(product);
}

}  // namespace
}  // namespace ckconv::cpu
