// Ops that never mix channels, with the channels on the lanes: depthwise convolution and pools.
#pragma once

#include "cpu/vector/epilogue.h"
#include "cpu/vector/simd.h"
#include "cpu/vector_path.h"

namespace ckconv::cpu {
namespace {

// Folds the windows of `Pixels` neighbours into `sums`. `x` is at the first pixel and channel;
// fold(sum, input, offset in the filter) takes in one tap.
template <int Pixels, class T, class Fold>
CKCONV_INLINE void fold_windows(const WindowRun& run, const int64_t (&filter_strides)[3],
                                const T* x, Vec (&sums)[Pixels], Fold fold) {
  for (int64_t d = 0; d < run.taps[0]; ++d) {
    for (int64_t h = 0; h < run.taps[1]; ++h) {
      const T* row = x + d * run.tap_strides[0] + h * run.tap_strides[1];
      const int64_t filter_row = d * filter_strides[0] + h * filter_strides[1];
      for (int64_t w = 0; w < run.taps[2]; ++w) {
        CKCONV_UNROLL for (int p = 0; p < Pixels; ++p) {
          sums[p] = fold(sums[p], row + w * run.tap_strides[2] + p * run.pixel_stride,
                         filter_row + w * filter_strides[2]);
        }
      }
    }
  }
}

// Calls tile(sums, first pixel, channel, lanes) over the run. `sums` is an array of vectors, one
// for each of the tile's pixels, filled with `start`.
template <int Pixels = 4, class Tile>
CKCONV_INLINE void for_each_tile(const WindowRun& run, float start, Tile tile, int64_t pixel = 0) {
  for (; pixel + Pixels <= run.pixels; pixel += Pixels) {
    for_each_vector(run.channels, [&](int64_t channel, auto lanes) __attribute__((always_inline)) {
      Vec sums[Pixels];
      CKCONV_UNROLL for (int p = 0; p < Pixels; ++p) sums[p] = splat(start);
      tile(sums, pixel, channel, lanes);
    });
  }
  if constexpr (Pixels > 1) for_each_tile<1>(run, start, tile, pixel);
}

template <class T, bool Multiplied>
void depthwise_as(const WindowRun run, const DepthwiseFilter filter, const Output& output) {
  const Finisher<T> finish(output);
  const auto tile = [&]<int Pixels>(Vec(&sums)[Pixels], int64_t pixel, int64_t channel,
                                    auto lanes) __attribute__((always_inline)) {
    const T* x = static_cast<const T*>(run.x) + pixel * run.pixel_stride;
    const float* weights = filter.weights + run.first_tap * filter.tap_strides[2] + channel;
    if constexpr (Multiplied) {
      const int32_t* sources = filter.sources + channel;
      const Words spread = read<Words>(sources, Whole{}) - uint32_t(sources[0]);
      const Part inputs{sources[kLanes - 1] - sources[0] + 1};
      fold_windows(run, filter.tap_strides, x + sources[0], sums,
                   [&](Vec sum, const T* input, int64_t tap) {
                     const Vec values = permute(load(input, inputs), spread);
                     return multiply_add(values, load(weights + tap), sum);
                   });
    } else {
      fold_windows(run, filter.tap_strides, x + channel, sums,
                   [&](Vec sum, const T* input, int64_t tap) {
                     return multiply_add(load(input, lanes), load(weights + tap), sum);
                   });
    }
    CKCONV_UNROLL for (int p = 0; p < Pixels; ++p) {
      finish(sums[p], run.y_offset + (pixel + p) * run.channels, channel, lanes);
    }
  };
  for_each_tile(run, 0, tile);
}

void depthwise(const WindowRun& run, const DepthwiseFilter& filter, const Output& output) {
  with_type(output.dtype, [&]<class T>(T) {
    (filter.sources ? depthwise_as<T, true> : depthwise_as<T, false>)(run, filter, output);
  });
}

template <class T, class Combine, class Conclude>
void pool_as(const WindowRun run, T* y, float start, Combine combine, Conclude conclude) {
  const auto tile = [&]<int Pixels>(Vec(&sums)[Pixels], int64_t pixel, int64_t channel,
                                    auto lanes) __attribute__((always_inline)) {
    const T* x = static_cast<const T*>(run.x) + pixel * run.pixel_stride + channel;
    fold_windows(run, {0, 0, 0}, x, sums, [&](Vec sum, const T* input, int64_t) {
      return combine(sum, load(input, lanes));
    });
    CKCONV_UNROLL for (int p = 0; p < Pixels; ++p) {
      store(y + run.y_offset + (pixel + p) * run.channels + channel, conclude(sums[p]), lanes);
    }
  };
  for_each_tile(run, start, tile);
}

void max_pool(const WindowRun& run, DType dtype, void* y) {
  const auto larger_or_nan = [](Vec best, Vec value) {
    const Vec larger = value > best ? value : best;
    return value != value ? value : larger;
  };
  with_type(dtype, [&]<class T>(T) {
    pool_as(run, static_cast<T*>(y), -__builtin_inff(), larger_or_nan, [](Vec v) { return v; });
  });
}

void average_pool(const WindowRun& run, float divisor, DType dtype, void* y) {
  const auto add = [](Vec sum, Vec value) { return sum + value; };
  with_type(dtype, [&]<class T>(T) {
    pool_as(run, static_cast<T*>(y), 0, add, [divisor](Vec sum) { return sum / divisor; });
  });
}

void column_means(DType dtype, const void* x, int64_t rows, int64_t stride, int64_t columns,
                  void* y) {
  // Short sums, joined with Kahan's correction: one running sum drifts on a large image.
  constexpr int64_t kShortSum = 64;
  with_type(dtype, [&]<class T>(T) {
    for_each_vector(columns, [&](int64_t column, auto lanes) {
      Vec total{}, lost{};
      for (int64_t first = 0; first < rows; first += kShortSum) {
        Vec sum = lost;
        for (int64_t row = first; row < smaller(first + kShortSum, rows); ++row) {
          sum += load(static_cast<const T*>(x) + row * stride + column, lanes);
        }
        const Vec joined = total + sum;
        // An infinite total has no correction; the difference would make it NaN.
        lost = joined - joined == 0 ? sum - (joined - total) : Vec{};
        total = joined;
      }
      store(static_cast<T*>(y) + column, total / float(rows), lanes);
    });
  });
}

}  // namespace
}  // namespace ckconv::cpu
