// The pools and the concatenation of uint8 tensors that stand for real numbers.
#pragma once

#include "primitives/copies.h"
#include "primitives/pools.h"

namespace ckconv::primitives {

struct Requantization {
  float x_zero, factor, y_zero;

  // Of a value less its zero point. The sum with kRounder leaves a whole number in the low bits.
  __device__ uint8_t operator()(float centred) const {
    constexpr float kRounder = 0x1.8p23f;
    const float level = __builtin_fminf(__builtin_fmaxf(centred * factor, -y_zero), 255 - y_zero);
    return bit_cast<uint32_t>(level + kRounder) + int(y_zero);
  }
};

// As `Concat`.
struct QuantizedConcat : VectorWalk {
  struct Input {
    const void* data;
    int64_t columns;
    float zero, factor;
  };

  Tensor y;
  int64_t columns;
  int used;
  float y_zero;
  Input inputs[32];

  __device__ void run() const {
    for_each_vector([&](int64_t flat) {
      int64_t row = flat, column = take_digit(row, columns);
      const Input own = input_at(inputs, used, column);
      const Requantization requantized{own.zero, own.factor, y_zero};
      with_vector_of(y, [&](auto vector) {
        constexpr int kWidth = sizeof(vector);
        using Bytes = Packed<uint8_t, kWidth>;
        const Bytes values = Bytes::load(own.data, (row * own.columns + column) * kWidth);
        Bytes result{};
#pragma unroll
        for (int i = 0; i < kWidth; ++i) result.set(i, requantized(values[i] - own.zero));
        result.store(y.data, flat * kWidth);
      });
    });
  }
};

// As `Pool`. A maximum is not requantized.
template <int kWidth>
struct QuantizedPool {
  static constexpr int kThreads = 256, kRounds = kWidth == 1 ? 4 : 1, kLoads = 3;
  using Kind = typename Pool<1>::Kind;
  using Bytes = Packed<uint8_t, kWidth>;

  const void* x;
  void* y;
  PoolGeometry geometry;
  Kind kind;
  Requantization requantized;

  __device__ void run() const {
    for_own_indices<kRounds>(geometry.count, [&](int64_t flat) {
      const auto own = geometry.position(flat, &PoolAxis::out);
      (kind == Kind::max ? pool<true>(own) : pool<false>(own)).store(y, flat * kWidth);
    });
  }

 private:
  template <bool kIsMax>
  __device__ Bytes pool(const PoolGeometry::Position& own) const {
    const PoolAxis &depth = geometry.depth, &height = geometry.height, &width = geometry.width;
    const auto planes = depth.taps(own.d), lines = height.taps(own.h), taps = width.taps(own.w);
    const int across = taps.end - taps.first;
    const int64_t step = int64_t{width.dilation} * geometry.vectors * kWidth;
    PoolGeometry::Position at = own;
    at.w = taps.start + taps.first * width.dilation;
    int totals[kWidth] = {};
#pragma unroll 1
    for (int d = planes.first; d < planes.end; ++d) {
      at.d = planes.start + d * depth.dilation;
#pragma unroll 1
      for (int h = lines.first; h < lines.end; ++h) {
        at.h = lines.start + h * height.dilation;
        take_line<kIsMax>(geometry.flat(at, &PoolAxis::in) * kWidth, step, across, totals);
      }
    }
    const int inside = (planes.end - planes.first) * (lines.end - lines.first) * across;
    const int zeros = inside * int(requantized.x_zero);
    const float count = kind == Kind::average ? inside : geometry.tap(depth.filter, 0, 0);
    Bytes result{};
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      result.set(i, kIsMax ? totals[i] : requantized((totals[i] - zeros) / count));
    }
    return result;
  }

  template <bool kIsMax>
  __device__ void take_line(int64_t offset, int64_t step, int taps, int (&totals)[kWidth]) const {
#pragma unroll 1
    for (int left = taps; left > 0; left -= kLoads, offset += kLoads * step) {
      Bytes values[kLoads] = {};
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        if (load < left) values[load] = Bytes::load(x, offset + load * step);
      }
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
#pragma unroll
        for (int i = 0; i < kWidth; ++i) {
          const int value = values[load][i];
          totals[i] = kIsMax ? greater(totals[i], value) : totals[i] + value;
        }
      }
    }
  }
};

// The mean along the middle axis of [images, pixels, channels]. A workgroup takes kColumns
// channels.
template <int kWidth>
struct QuantizedAverage {
  static constexpr int kThreads = 256, kLoads = 4;
  static constexpr int kColumns = 32, kVectors = kColumns / kWidth, kDepth = kThreads / kVectors;
  using Bytes = Packed<uint8_t, kWidth>;

  const void* x;
  uint8_t* y;
  int64_t pixels, channels;
  Requantization requantized;

  __device__ void run() const {
    __shared__ float sums[kDepth * kColumns];
    int image = workgroup_x();
    const int64_t first = int64_t{take_digit<int>(image, (channels - 1) / kColumns + 1)} * kColumns;
    const uint32_t thread = thread_index();
    const Lanes<kWidth> own = own_sums(image, first + thread % kVectors * kWidth);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) sums[thread * kWidth + i] = own.at[i];
    synchronize();
    if (thread >= kColumns || first + thread >= channels) return;
    float total = 0;
#pragma unroll 8
    for (int row = 0; row < kDepth; ++row) total += sums[row * kColumns + thread];
    y[image * channels + first + thread] = requantized(total / float(pixels) - requantized.x_zero);
  }

 private:
  __device__ Lanes<kWidth> own_sums(int image, int64_t channel) const {
    Lanes<kWidth> sums{};
    if (channel >= channels) return sums;
#pragma unroll 1
    for (int64_t at = thread_index() / kVectors; at < pixels; at += kLoads * kDepth) {
      Bytes values[kLoads] = {};
#pragma unroll
      for (int load = 0; load < kLoads; ++load) {
        const int64_t pixel = at + load * kDepth, offset = (image * pixels + pixel) * channels;
        if (pixel < pixels) values[load] = Bytes::load(x, offset + channel);
      }
#pragma unroll
      for (int i = 0; i < kWidth; ++i) {
        int sum = 0;
#pragma unroll
        for (int load = 0; load < kLoads; ++load) sum += values[load][i];
        sums.at[i] += sum;
      }
    }
    return sums;
  }
};

}  // namespace ckconv::primitives
