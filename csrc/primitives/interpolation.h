// Weighted sums of the pixels around points of channels-last images: resizes and grid sampling.
#pragma once

#include "primitives/copies.h"
#include "primitives/gathering.h"
#include "primitives/taps.h"

namespace ckconv::primitives {

// `spread` threads share a pixel of y, and take turns on its channels, kWidth at a time.
// An image has the last `rank` of three axes: two, if it is cubic or the offsets have 32 bits.
template <typename Index, int kWidth, bool kHasVectors, bool kIsCubic>
struct Interpolate {
  static constexpr int kThreads = 256;

  Tensor x, y;
  int64_t count, spread, channels;
  int64_t in[3], out[3];  // The points of a grid are all on the last axis.
  int rank;
  Interpolation mode;
  Resizing resizing;
  Sampling sampling;  // If it has a grid.

  __device__ void run() const {
    if constexpr (kIsCubic) {
      run<Interpolation::cubic>();
    } else {
      mode == Interpolation::linear ? run<Interpolation::linear>() : run<Interpolation::nearest>();
    }
  }

 protected:
  using Tap = primitives::Tap<Index>;
  using Taps = primitives::Taps<Index>;
  static constexpr bool kIsPlane = kIsCubic || sizeof(Index) == 4;

  __device__ int axes() const { return kIsPlane ? 2 : rank; }
  __device__ bool has(int axis) const { return axis >= 3 - axes(); }

  template <Interpolation kMode>
  __device__ void run() const {
    Index pixel = Index{workgroup_x()} * kThreads + thread_index();
    if (pixel >= Index(count)) return;
    const Index first = Index(spread) == 1 ? 0 : take_digit<Index>(pixel, spread) * kWidth;
    Taps taps[3];
    const Index image = sampling.grid ? sample(pixel, kMode, taps) : resize(pixel, kMode, taps);

    // A blend goes along one axis, and takes four points across it at a time.
    const Index depth = channels, line = Index(in[2]) * depth, plane = Index(in[1]) * line;
    const Index origin = image * (kIsPlane ? 1 : in[0]) * plane;
    Taps across;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Tap h = kIsCubic ? Tap{0, 1, true} : taps[1].at[i / 2];
      const Tap w = taps[2].at[kIsCubic ? i : i % 2];
      across.at[i] = {origin + h.pixel * line + w.pixel * depth, h.weight * w.weight,
                      h.is_read && w.is_read};
    }
#pragma unroll 1
    for (Index channel = first; channel < depth; channel += Index(spread) * kWidth) {
      const int held = kHasVectors ? kWidth : lesser<Index>(depth - channel, kWidth);
      const auto values = kIsCubic ? blend(taps[1], line, 4, across, channel, held)
                          : kMode == Interpolation::linear
                              ? blend(taps[0], plane, axes() == 3 ? 2 : 1, across, channel, held)
                              : pick(taps[0].at[0], plane, across.at[0], channel, held);
      y.with_known_type([&](const Tensor& result) {
        const Tensor own = from(result, pixel * depth + channel);
        if constexpr (kHasVectors) {
          own.store(0, values);
        } else {
          Chunk<kWidth>{{0, 1, held}, false}.store(own, values);
        }
      });
    }
  }

  // These two give the number of the image.
  __device__ Index resize(Index pixel, Interpolation known, Taps (&taps)[3]) const {
    // Where no size changes, no pixel does.
    bool changes = false;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis)
      changes |= has(axis) && Index(in[axis]) != Index(out[axis]);
    float scales[3];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      scales[axis] = changes && has(axis) ? resizing.scales[axis] : 1;
      if (scales[axis] == 0) scales[axis] = float(Index(out[axis])) / float(Index(in[axis]));
    }
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) {
      taps[axis] = {{{0, 1, true}}};
      if (!has(axis)) continue;
      const Index size = in[axis], positions = out[axis];
      const float position = take_digit(pixel, positions);
      const float at = resizing.coordinate(position, size, positions, scales[axis]);
      taps[axis] = kIsCubic ? resizing.cubic(at, size, scales[1] != 1 || scales[2] != 1)
                            : resizing.near(at, size, scales[axis], known);
    }
    return pixel;
  }

  // A point's coordinates start with that of the last axis.
  __device__ Index sample(Index point, Interpolation known, Taps (&taps)[3]) const {
    float coordinates[3];
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      coordinates[axis] = (sampling.grid + point * axes())[lesser(2 - axis, axes() - 1)];
    }
    take_digit<Index>(point, out[2]);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      taps[axis] = {{{0, 1, true}}};
      if (has(axis)) taps[axis] = sampling.around<Index>(coordinates[axis], in[axis], known);
    }
    return point;
  }

  // AMD's loads and stores add 32 bits without a sign to a pointer by themselves.
  __device__ static Tensor from(const Tensor& tensor, Index offset) {
    const Index bytes = offset * tensor.element_bytes();
    char* const data = static_cast<char*>(tensor.data);
    return {sizeof(Index) == 4 ? data + uint32_t(bytes) : data + bytes, tensor.type};
  }

  // The lanes beyond those that are held repeat the last, so that no load needs a branch.
  __device__ static Lanes<kWidth> load(const Tensor& tensor, Index offset, int held) {
    if constexpr (kHasVectors) return from(tensor, offset).template load<kWidth>(0);
    Lanes<kWidth> values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      values.at[i] = from(tensor, offset + (i == 0 ? 0 : lesser(i, held - 1)))[0];
    }
    return values;
  }

  __device__ Lanes<kWidth> pick(Tap along, Index stride, Tap across, Index channel,
                                int held) const {
    Lanes<kWidth> values{};
    if (!along.is_read || !across.is_read) return values;
    x.with_known_type([&](const Tensor& source) {
      values = load(source, along.pixel * stride + across.pixel + channel, held);
    });
    return values;
  }

  __device__ Lanes<kWidth> blend(Taps along, Index stride, int steps, const Taps& across,
                                 Index channel, int held) const {
    Lanes<kWidth> sums{};
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const Tap tap = along.at[0];
      Lanes<kWidth> values[4];
      x.with_known_type([&](const Tensor& source) {
#pragma unroll
        for (int point = 0; point < 4; ++point) {
          values[point] = load(source, tap.pixel * stride + across.at[point].pixel + channel, held);
        }
      });
#pragma unroll
      for (int point = 0; point < 4; ++point) {
        if (!tap.is_read || !across.at[point].is_read) continue;
        const float weight = tap.weight * across.at[point].weight;
#pragma unroll
        for (int i = 0; i < kWidth; ++i) sums.at[i] += weight * values[point].at[i];
      }
      // The taps move up, as an index that only the run knows would put them on the stack.
#pragma unroll
      for (int i = 1; i < (kIsCubic ? 4 : 2); ++i) along.at[i - 1] = along.at[i];
    }
    return sums;
  }
};

// The nearest resize of bytes. A thread moves one of a pixel's `spread` vectors.
template <typename Index>
struct ResizeBytes : Interpolate<Index, 1, false, false> {
  __device__ void run() const {
    const Index flat = Index{workgroup_x()} * this->kThreads + thread_index();
    if (flat >= Index(this->count)) return;
    Index pixel = flat;
    const Index spread = this->spread, vector = take_digit(pixel, spread);
    primitives::Taps<Index> taps[3];
    Index source = this->resize(pixel, Interpolation::nearest, taps);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
      source = source * Index(this->in[axis]) + taps[axis].at[0].pixel;
    }
    const VectorWalk walk{0, int(uint32_t(this->channels) / uint32_t(spread)), 0};
    walk.move(this->x.data, source * spread + vector, this->y, flat);
  }
};

}  // namespace ckconv::primitives
