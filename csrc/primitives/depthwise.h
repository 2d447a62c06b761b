// Depthwise convolutions. A thread takes kWidth channels, which needs a multiplier of 1 unless it
// is 1 itself. Forward and backward data read the weights as [taps, filters].
#pragma once

#include "primitives/coding.h"
#include "primitives/conv_geometry.h"
#include "primitives/strip_epilogue.h"
#include "primitives/tiles.h"

namespace ckconv::primitives {

struct DepthwiseShape {
  ConvGeometry geometry;
  uint32_t channels, multiplier;

  __device__ uint32_t filters() const { return channels * multiplier; }
};

// From [filters, taps].
struct TurnDepthwiseWeights {
  static constexpr int kThreads = 256;

  Tensor w;
  void* turned;
  int64_t filters, taps;

  __device__ void run() const {
    const int64_t offset = int64_t{workgroup_x()} * kThreads + thread_index();
    if (offset >= filters * taps) return;
    int64_t tap = offset;
    const int64_t filter = take_digit(tap, filters);
    const int64_t source = filter * taps + tap;
    if (w.element_bytes() > 1) return Tensor{turned, w.type}.store(offset, w[source]);
    Packed<uint8_t, 1>::load(w.data, source).store(turned, offset);
  }
};

// Calls function(row, first channel) for the thread's vectors of a result.
template <int kThreads, int kWidth, typename Function>
__device__ void for_vectors(int rounds, uint32_t rows, uint32_t channels,
                            const Function& function) {
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    int64_t row = (int64_t{workgroup_x()} * rounds + round) * kThreads + thread_index();
    const uint32_t channel = take_digit<int64_t>(row, channels / kWidth) * kWidth;
    if (row >= rows) return;
    function(uint32_t(row), channel);
  }
}

__device__ inline float multiply_add(float a, float b, float sum) {
  return __builtin_fmaf(a, b, sum);
}
__device__ inline int multiply_add(int a, int b, int sum) { return a * b + sum; }

// A thread takes a strip of kPixels along the width, and loads for kLines by three taps of the
// filter at once, or for a line of five. The pixels of a strip share their loads, which needs a
// stride that equals the dilation, and one run of the epilogue.
template <Type kType, int kWidth, int kPixels, int kLines>
struct DepthwiseForward {
  static constexpr int kThreads = 256, kLeastResident = kPixels > 1 ? 2 : 4;

  const Bits<kType>*x, *w;
  DepthwiseShape shape;
  int rounds;  // Only single channels need several, to stay within the largest grid.
  EpilogueFor<kType> epilogue;

  __device__ void run() const {
    const ConvGeometry& geometry = shape.geometry;
    Axes strips = geometry.small;
    strips.at[2] = ceil_div<uint32_t>(strips[2], kPixels);
    const auto convolve = [&](uint32_t number, uint32_t filter) {
      Digits strip = Digits::of(number, strips);
      strip.inner.at[2] *= kPixels;
      const bool is_wide = geometry.filter[2] > 3;
      const Coding<kType> coding(epilogue, filter);
      const Strip sums =
          is_wide ? sum<1, 5>(coding, strip, filter) : sum<kLines, 3>(coding, strip, filter);
      const uint32_t first = geometry.small.flatten(strip.outer, strip.inner);
      const int64_t offset = int64_t{first} * shape.filters() + filter;
      if constexpr (kPixels == 1) {
        epilogue.store(sums, filter, offset);
      } else {
        const int count = lesser<uint32_t>(geometry.small[2] - strip.inner[2], kPixels);
        store_strip<kWidth, kPixels>(epilogue, sums, filter, offset, shape.filters(), count);
      }
    };
    for_vectors<kThreads, kWidth>(kWidth == 1 ? rounds : 1, geometry.batch * strips.volume(),
                                  shape.filters(), convolve);
  }

 private:
  using Loaded = Packed<Bits<kType>, kWidth>;
  using Strip = Lanes<kPixels * kWidth, Sum<kType>>;

  template <int kTaps>
  struct Line {
    Loaded values[kPixels + kTaps - 1], weights[kTaps];
  };

  template <int kHigh, int kTaps>
  __device__ Strip sum(const Coding<kType>& coding, const Digits& strip, uint32_t filter) const {
    const Axes& sizes = shape.geometry.filter;
    const Axes start = shape.geometry.window_start(strip.inner);
    uint32_t channel = filter;
    if constexpr (kWidth == 1) split_off(channel, shape.multiplier);
    const auto w_zeros = coding.template w_zeros<kWidth>();
    Strip sums{};
    // With the width outside, the lines share what they find out about their columns.
#pragma unroll 1
    for (uint32_t d = 0; d < sizes[0]; ++d) {
#pragma unroll 1
      for (uint32_t v = 0; v < sizes[2]; v += kTaps) {
#pragma unroll 1
        for (uint32_t h = 0; h < sizes[1]; h += kHigh) {
          if constexpr (kType == Type::int8) keep_loop();
          Line<kTaps> lines[kHigh];
#pragma unroll
          for (int i = 0; i < kHigh; ++i) {
            const bool exists = i == 0 || h + i < sizes[1];
            lines[i] = load<kTaps>(strip.outer, start, {{d, h + i, v}}, channel, filter, exists,
                                   coding.padding());
          }
          add(sums, lines, sizes[2] - v, coding, w_zeros);
        }
      }
    }
    return sums;
  }

  // Padding stands for what lies outside the image or the filter.
  template <int kTaps>
  __device__ Line<kTaps> load(uint32_t image, const Axes& start, const Axes& tap, uint32_t channel,
                              uint32_t filter, bool exists, const void* padding) const {
    const ConvGeometry& geometry = shape.geometry;
    const int taps = geometry.filter[2] - tap[2];
    const Axes at = Axes::each([&](int a) { return start[a] + tap[a] * geometry.dilations[a]; });
    const Axes line_start{{at[0], at[1], 0}};
    const bool has_line = geometry.large.holds(line_start);
    const auto* value = x + channel + int64_t{int32_t(at[2])} * shape.channels +
                        uint64_t{geometry.large.flatten(image, line_start)} * shape.channels;
    const uint64_t step = uint64_t{geometry.dilations[2]} * shape.channels;
    Line<kTaps> line;
#pragma unroll
    for (int i = 0; i < kPixels + kTaps - 1; ++i, value += step) {
      const bool is_needed = exists && (i < kPixels || i - (kPixels - 1) < taps);
      const bool is_inside = at[2] + i * geometry.dilations[2] < geometry.large[2];
      line.values[i] = load_or<Loaded>(has_line & is_needed & is_inside, value, padding);
    }
    const auto* weight = w + filter + uint64_t{geometry.filter.flatten(0, tap)} * shape.filters();
#pragma unroll
    for (int i = 0; i < kTaps; ++i, weight += shape.filters()) {
      line.weights[i] = load_or_zero<Loaded>(exists && (i == 0 || i < taps), weight);
    }
    return line;
  }

  template <int kHigh, int kTaps>
  __device__ static void add(Strip& sums, const Line<kTaps> (&lines)[kHigh], int taps,
                             const Coding<kType>& coding,
                             const Lanes<kWidth, Sum<kType>>& w_zeros) {
    // In a strip, a missing tap's zero would meet a neighbour's value, which may be infinite.
    const int count = kPixels > 1 ? taps : kTaps;
#pragma unroll
    for (const Line<kTaps>& line : lines) {
#pragma unroll
      for (int tap = 0; tap < kTaps; ++tap) {
        if (tap > 0 && tap >= count) break;
#pragma unroll
        for (int i = 0; i < kPixels * kWidth; ++i) {
          const auto value = coding.x(line.values[i / kWidth + tap][i % kWidth]);
          const auto weight = coding.w(line.weights[tap][i % kWidth]) - w_zeros.at[i % kWidth];
          sums.at[i] = multiply_add(value, weight, sums.at[i]);
        }
      }
    }
  }
};

template <int kWidth>
__device__ void multiply_add(const Lanes<kWidth>& a, const Lanes<kWidth>& b, Lanes<kWidth>& sums) {
#pragma unroll
  for (int i = 0; i < kWidth; ++i) sums.at[i] = multiply_add(a.at[i], b.at[i], sums.at[i]);
}

// The form for fp32 takes every float type.
template <Type kType, int kWidth>
struct DepthwiseBackwardData {
  static constexpr int kThreads = 256;

  Tensor dy;
  void* w;
  DepthwiseShape shape;
  Phase::Steps steps;
  int rounds;
  EpilogueFor<kType> epilogue;

  __device__ void run() const {
    const uint32_t rows = shape.geometry.batch * shape.geometry.large.volume();
    for_vectors<kThreads, kWidth>(rounds, rows, shape.channels, [&](uint32_t row, uint32_t own) {
      const Sums sums = sum(Digits::of(row, shape.geometry.large), own);
      epilogue.store(sums, own, int64_t{row} * shape.channels + own);
    });
  }

 private:
  using Sums = Lanes<kWidth, Sum<kType>>;

  __device__ Sums sum(const Digits& pixel, uint32_t channel) const {
    const ConvGeometry& geometry = shape.geometry;
    const Phase phase(geometry, steps, pixel.inner);
    const Coding<kType> coding(epilogue, channel);
    const Sums w_zeros = coding.template w_zeros<kWidth>();
    Sums sums{};
#pragma unroll 1
    for (Digits nth{}; nth.outer == 0 && phase.counts.holds(nth.inner);
         nth.add({0, {{0, 0, 1}}}, phase.counts)) {
      const Axes at =
          Axes::each([&](int a) { return phase.source[a] - nth.inner[a] * steps.sources[a]; });
      if (!geometry.small.holds(at)) continue;
      const Axes tap =
          Axes::each([&](int a) { return phase.first_tap[a] + nth.inner[a] * steps.taps[a]; });
      const int64_t source = int64_t{geometry.small.flatten(pixel.outer, at)} * shape.filters();
      const int64_t weight = int64_t{geometry.filter.flatten(0, tap)} * shape.filters();
#pragma unroll 1
      for (uint32_t copy = 0; copy < shape.multiplier; ++copy) {
        const uint32_t filter = channel * shape.multiplier + copy;
        if constexpr (kIsQuantized<kType>) {
          const auto values = Packed<uint8_t, kWidth>::load(dy.data, source + filter);
          const auto weights = Packed<uint8_t, kWidth>::load(w, weight + filter);
#pragma unroll
          for (int i = 0; i < kWidth; ++i) {
            sums.at[i] =
                multiply_add(coding.x(values[i]), coding.w(weights[i]) - w_zeros.at[i], sums.at[i]);
          }
        } else {
          multiply_add(dy.load<kWidth>(source + filter),
                       Tensor{w, dy.type}.load<kWidth>(weight + filter), sums);
        }
      }
    }
    return sums;
  }
};

// A workgroup sums one tap of some filters, over the split of the pixels that is the grid's y.
template <int kWidth>
struct DepthwiseBackwardWeight {
  static constexpr int kColumns = 16, kShares = 16, kThreads = kColumns * kShares;

  Tensor dy;
  void* x;
  DepthwiseShape shape;
  uint32_t splits;
  float* partials;
  int piece;  // Later pieces of the batch add to the sums of the first.

  __device__ void run() const {
    __shared__ Lanes<kWidth> shares[kShares][kColumns];
    const int column = thread_index() % kColumns, share = thread_index() / kColumns;
    const uint32_t taps = shape.geometry.filter.volume();
    const Digits number = Digits::of(workgroup_x(), shape.geometry.filter);
    const uint32_t filter = (number.outer * kColumns + column) * kWidth;
    if (filter < shape.filters()) shares[share][column] = sum(number.inner, filter, share);
    synchronize();
    if (filter >= shape.filters() || share >= kWidth) return;
    float total = 0;
#pragma unroll
    for (int other = 0; other < kShares; ++other) total += shares[other][column].at[share];
    const int64_t row = int64_t{workgroup_y()} * shape.filters() + filter + share;
    float& partial = partials[row * taps + shape.geometry.filter.flatten(0, number.inner)];
    partial = piece > 0 ? partial + total : total;
  }

 private:
  __device__ Lanes<kWidth> sum(const Axes& tap, uint32_t filter, int share) const {
    const ConvGeometry& geometry = shape.geometry;
    const uint32_t rows = geometry.batch * geometry.small.volume(), length = ceil_div(rows, splits);
    const uint32_t begin = workgroup_y() * length, end = lesser(begin + length, rows);
    const uint32_t channel = filter / shape.multiplier;
    const Digits step = Digits::of(kShares, geometry.small);
    Digits pixel = Digits::of(begin + share, geometry.small);
    Lanes<kWidth> sums{};
#pragma unroll 1
    for (uint32_t row = begin + share; row < end; row += kShares) {
      const Axes start = geometry.window_start(pixel.inner);
      const Axes at = Axes::each([&](int a) { return start[a] + tap[a] * geometry.dilations[a]; });
      const int64_t source = int64_t{geometry.large.flatten(pixel.outer, at)} * shape.channels;
      Lanes<kWidth> values{};
      if (geometry.large.holds(at)) values = Tensor{x, dy.type}.load<kWidth>(source + channel);
      multiply_add(dy.load<kWidth>(int64_t{row} * shape.filters() + filter), values, sums);
      pixel.add(step, geometry.small);
    }
    return sums;
  }
};

}  // namespace ckconv::primitives
