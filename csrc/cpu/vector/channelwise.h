// Ops that never mix channels, with the channels on the lanes: depthwise convolution and pools.
#pragma once

#include "cpu/support/vector_path.h"
#include "cpu/vector/epilogue.h"
#include "cpu/vector/move.h"
#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

// Folds the windows of a tile of neighbouring pixels and channels, starting from `op.start`.
// op.read(an input pixel, channel, lanes) loads, op.fold(sum, value, channel, tap) takes in one
// tap, and op.finish(sum, the pixel's offset in y, channel, lanes) stores.
template <int Pixels, int Vectors, class T, class Op, class Lanes>
CKCONV_INLINE void fold_tile(const WindowRun& run, const T* x, const Op& op, int64_t pixel,
                             int64_t channel, Lanes lanes) {
  Vec sums[Pixels][Vectors];
  CKCONV_UNROLL for (int p = 0; p < Pixels; ++p) {
    CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) sums[p][v] = splat(op.start);
  }
  x += pixel * run.pixel_stride;
  for (int64_t d = 0; d < run.taps[0]; ++d) {
    for (int64_t h = 0; h < run.taps[1]; ++h) {
      const T* input = x + d * run.input_strides[0] + h * run.input_strides[1];
      const int64_t line = run.first_tap + d * run.filter_strides[0] + h * run.filter_strides[1];
      for (int64_t w = 0; w < run.taps[2]; ++w) {
        CKCONV_UNROLL for (int p = 0; p < Pixels; ++p) {
          CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) {
            const Vec value = op.read(input + w * run.input_strides[2] + p * run.pixel_stride,
                                      channel + v * kLanes, lanes);
            sums[p][v] = op.fold(sums[p][v], value, channel + v * kLanes, line + w);
          }
        }
      }
    }
  }
  CKCONV_UNROLL for (int p = 0; p < Pixels; ++p) {
    CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) {
      op.finish(sums[p][v], run.y_offset + (pixel + p) * run.y_stride, channel + v * kLanes, lanes);
    }
  }
}

template <int Pixels, int Vectors, class T, class Op>
CKCONV_INLINE void fold_channels(const WindowRun& run, const T* x, const Op& op, int64_t pixel) {
  int64_t channel = 0;
  for (; channel + Vectors * kLanes <= run.channels; channel += Vectors * kLanes) {
    fold_tile<Pixels, Vectors>(run, x, op, pixel, channel, Whole{});
  }
  for (; channel + kLanes <= run.channels; channel += kLanes) {
    fold_tile<Pixels, 1>(run, x, op, pixel, channel, Whole{});
  }
  if (channel < run.channels) {
    fold_tile<Pixels, 1>(run, x, op, pixel, channel, Part{int(run.channels - channel)});
  }
}

// The arguments are copies, which the compiler knows that no store can change.
template <class T, class Op>
void fold_run(const WindowRun run, const Op op) {
  const T* x = static_cast<const T*>(run.x);
  int64_t pixel = 0;
  for (; pixel + 4 <= run.pixels; pixel += 4) fold_channels<4, 2>(run, x, op, pixel);
  // A lone pixel, as on the border, hides the adder's latency with more channels.
  for (; pixel < run.pixels; ++pixel) fold_channels<1, 4>(run, x, op, pixel);
}

struct OwnChannel {
  template <class T, class Lanes>
  CKCONV_INLINE Vec read(const T* input, int64_t channel, Lanes lanes) const {
    return load(input + channel, lanes);
  }
};

// With a multiplier, several outputs read one input channel.
struct SharedChannel {
  const int32_t* sources;

  template <class T, class Lanes>
  CKCONV_INLINE Vec read(const T* input, int64_t channel, Lanes) const {
    const int32_t first = sources[channel], last = sources[channel + kLanes - 1];
    const Words spread = load_bits<Words>(sources + channel, Whole{}) - uint32_t(first);
    return permute(load(input + first, Part{last - first + 1}), spread);
  }
};

template <class T, class Reader>
struct DepthwiseOp : Reader {
  static constexpr float start = 0;
  DepthwiseFilter filter;
  Finisher<T> finish;

  CKCONV_INLINE Vec fold(Vec sum, Vec value, int64_t channel, int64_t tap) const {
    return multiply_add(value, load(filter.weights + tap * filter.padded_channels + channel), sum);
  }
};

template <class T>
struct MaxOp : OwnChannel {
  static constexpr float start = -__builtin_inff();
  T* y;

  CKCONV_INLINE Vec fold(Vec best, Vec value, int64_t, int64_t) const {
    // A word of ones is a NaN.
    return Vec(Words(at_least(best, value)) | Words(value != value));
  }

  template <class Lanes>
  CKCONV_INLINE void finish(Vec best, int64_t offset, int64_t channel, Lanes lanes) const {
    store(y + offset + channel, best, lanes);
  }
};

template <class T>
struct AverageOp : OwnChannel {
  static constexpr float start = 0;
  T* y;
  float divisor;

  CKCONV_INLINE Vec fold(Vec sum, Vec value, int64_t, int64_t) const { return sum + value; }

  template <class Lanes>
  CKCONV_INLINE void finish(Vec sum, int64_t offset, int64_t channel, Lanes lanes) const {
    store(y + offset + channel, sum / divisor, lanes);
  }
};

// X holds T, and the output holds Result.
template <class T, class Result>
void filter_run(const WindowRun& run, const DepthwiseFilter& filter, const Output& output) {
  const Finisher<Result> finish(output);
  if (filter.sources) {
    fold_run<T>(run, DepthwiseOp<Result, SharedChannel>{{filter.sources}, filter, finish});
  } else {
    fold_run<T>(run, DepthwiseOp<Result, OwnChannel>{{}, filter, finish});
  }
}

void depthwise(const WindowRun& run, const DepthwiseFilter& filter, const Output& output) {
  with_type(output.dtype, [&]<class T>(T) { filter_run<T, T>(run, filter, output); });
}

void depthwise_sums(const WindowRun& run, const DepthwiseFilter& filter, DType dtype, float* sums) {
  WindowRun apart = run;
  apart.y_offset = 0;
  apart.y_stride = run.channels;
  const Output bare{DType::f32, sums, nullptr, nullptr, -__builtin_inff(), __builtin_inff()};
  with_type(dtype, [&]<class T>(T) { filter_run<T, float>(apart, filter, bare); });
}

// Each group is summed to one vector first.
void join_large_groups(float* sums, int64_t groups, int64_t group_size) {
  for (int64_t first = 0; first < groups; first += kLanes) {
    Vec square[kLanes] = {};
    for_each_vector(group_size, [&](int64_t at, auto lanes) {
      CKCONV_UNROLL for (int i = 0; i < kLanes; ++i) {
        square[i] += load(sums + smaller(first + i, groups - 1) * group_size + at, lanes);
      }
    });
    store(sums + first, sum_of_each(square));
  }
}

void join_groups(float* sums, int64_t groups, int64_t group_size) {
  if (group_size >= kLanes) return join_large_groups(sums, groups, group_size);
  // As many groups at a time as start within one vector.
  const int64_t step = (kLanes - 1) / group_size + 1;
  Words starts{};
  for (int lane = 0; lane < step; ++lane) starts[lane] = lane * group_size;
  for (int64_t group = 0; group < groups; group += step) {
    const int count = int(smaller(step, groups - group));
    const Part lanes{int((count - 1) * group_size + 1)};
    Vec sum{};
    for (int64_t i = 0; i < group_size; ++i) sum += load(sums + group * group_size + i, lanes);
    store(sums + group, permute(sum, starts), Part{count});
  }
}

void max_pool(const WindowRun& run, DType dtype, void* y) {
  with_type(dtype, [&]<class T>(T) { fold_run<T>(run, MaxOp<T>{{}, static_cast<T*>(y)}); });
}

void average_pool(const WindowRun& run, float divisor, DType dtype, void* y) {
  with_type(dtype,
            [&]<class T>(T) { fold_run<T>(run, AverageOp<T>{{}, static_cast<T*>(y), divisor}); });
}

}  // namespace
}  // namespace ckconv::cpu
