// A filter that slides along a line of pixels, with the channels on the lanes. A row of weights
// stays in registers, and each input is loaded once for all the pixels that it reaches.
#pragma once

#include "cpu/support/vector_path.h"
#include "cpu/vector/math.h"
#include "cpu/vector/multiply.h"
#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

// `Lanes` is Part where there are fewer output channels than lanes.
template <Grouping Kind, int Taps, int Stride, class Lanes>
class Slider {
 public:
  static void run(const SlidingPass& given) {
    const Slider slider(given);
    const SlidingPass& pass = slider.pass_;
    for (int64_t line = 0; line < pass.line_count; ++line) {
      for (int64_t pixel = 0; pixel < pass.pixels; pixel += kPixels) {
        const int pixels = int(smaller(kPixels, pass.pixels - pixel));
        const int64_t end = smaller(pass.end_input - pixel * Stride, (pixels - 1) * Stride + Taps);
        const uint32_t inside = below(end) & ~below(pass.first_input - pixel * Stride);
        if (inside == below(kInputs)) {
          slider.run_tiles<false>(pass.lines[line], pixel, kPixels, inside);
        } else {
          slider.run_tiles<true>(pass.lines[line], pixel, pixels, inside);
        }
      }
    }
  }

 private:
  static constexpr int kPixels = kSlidingPixels, kInputs = (kPixels - 1) * Stride + Taps;
  static constexpr bool kIsNarrow = std::is_same_v<Lanes, Part>;

  CKCONV_INLINE explicit Slider(const SlidingPass& pass) : pass_(pass) {}

  // One bit for each of a tile's inputs before `count`.
  static CKCONV_INLINE uint32_t below(int64_t count) {
    return count > 0 ? (1u << smaller(count, kInputs)) - 1 : 0;
  }

  template <int Count>
  static CKCONV_INLINE void fetch(const void* base, int64_t at, int64_t step) {
    Prefetcher lines{reinterpret_cast<uintptr_t>(base) + at * sizeof(float), step * 4};
    CKCONV_UNROLL for (int i = 0; i < Count; ++i) {
      keep_in_register(lines.address);
      lines.advance();
    }
  }

  template <bool IsEdge>
  CKCONV_INLINE void add_row(Vec (&sums)[kPixels], int64_t at, const float* weights, Words sources,
                             uint32_t inside) const {
    Vec row[Taps];
    CKCONV_UNROLL for (int tap = 0; tap < Taps; ++tap) row[tap] = load(weights + tap * kLanes);
    uintptr_t address = reinterpret_cast<uintptr_t>(pass_.x) + at * sizeof(float);
    const int64_t step = pass_.x_step * sizeof(float);
    _Pragma("GCC unroll 32") for (int input = 0; input < kInputs; ++input, address += step) {
      keep_in_register(address);
      if (IsEdge) keep_in_register(inside);
      if (IsEdge && __builtin_expect(!(inside >> input & 1), 0)) continue;
      const float* x = reinterpret_cast<const float*>(address);
      Vec value = Kind == Grouping::whole_vectors ? splat(*x) : load(x);
      if (Kind == Grouping::within_half) value = permute_within_half(value, sources);
      CKCONV_UNROLL for (int tap = 0; tap < Taps; ++tap) {
        const int pixel = (input - tap) / Stride;
        if (input < tap || (input - tap) % Stride != 0 || pixel >= kPixels) continue;
        sums[pixel] = multiply_add(value, row[tap], sums[pixel]);
      }
    }
  }

  template <bool IsEdge>
  CKCONV_INLINE void run_tiles(const SlidingLine line, int64_t pixel, int pixels,
                               uint32_t inside) const {
    const SlidingPass& pass = pass_;
    const int64_t group_inputs = Kind == Grouping::depthwise ? 1 : pass.group_inputs;
    const int64_t x_start = line.x_offset + pixel * Stride * pass.x_step;
    const int64_t y_start = line.y_offset + pixel * pass.y_step;
    const float* vector_weights = pass.weights + line.first_row * group_inputs * pass.line_weights;
    const auto each_pixel = [&](auto* first, auto body) {
      CKCONV_UNROLL for (int p = 0; p < kPixels; ++p, first += pass.y_step) {
        if (IsEdge && p == pixels) break;
        keep_in_register(first);
        body(p, first);
      }
    };
    Lanes lanes;
    if constexpr (kIsNarrow) lanes.count = int(pass.end_channel);
    for (int64_t next = pass.first_channel; next < pass.end_channel; next += kLanes) {
      const int64_t channel = kIsNarrow ? 0 : smaller(next, pass.end_channel - kLanes);
      const Vec bias = pass.output.bias ? load(pass.output.bias + channel, lanes) : Vec{};
      Vec sums[kPixels];
      CKCONV_UNROLL for (Vec& sum : sums) sum = bias;
      if (const auto* residual = static_cast<const float*>(pass.output.residual)) {
        each_pixel(residual + y_start + channel,
                   [&](int p, const float* z) { sums[p] += load(z, lanes); });
      }

      int64_t at = x_start + (Kind == Grouping::whole_vectors
                                  ? uint32_t(channel) / uint32_t(pass.group_outputs) * group_inputs
                                  : channel);
      if (channel % kLineFloats < kLanes) {
        fetch<kPixels>(pass.output.y, y_start + channel + pass.y_ahead, pass.y_step);
        const int64_t last_row = at + (line.rows - 1) * pass.x_row_step + Taps / 2 * pass.x_step;
        CKCONV_UNROLL for (int row = 1; row <= Stride; ++row) {
          fetch<kPixels * Stride>(pass.x, last_row + row * pass.x_ahead, pass.x_step);
        }
      }
      const float* weights = vector_weights;
      for (int64_t row = 0; row < line.rows; ++row, at += pass.x_row_step) {
        Words sources = lane_numbers() & -uint32_t(group_inputs);
        for (int64_t input = 0; input < group_inputs; ++input, sources += 1) {
          add_row<IsEdge>(sums, at + (Kind == Grouping::whole_vectors ? input : 0), weights,
                          sources, inside);
          weights += pass.line_weights;
        }
      }
      vector_weights += pass.vector_weights;

      const Vec low = splat(pass.output.clamp_min), high = splat(pass.output.clamp_max);
      if (pass.output.clamp_min != -kInfinity) {
        CKCONV_UNROLL for (Vec& sum : sums) sum = at_least(sum, low);
      }
      if (pass.output.clamp_max != kInfinity) {
        CKCONV_UNROLL for (Vec& sum : sums) sum = at_most(sum, high);
      }
      float* y = static_cast<float*>(pass.output.y) + y_start + channel;
      if (!kIsNarrow && channel < next) {
        // The lanes that the vector before has written may have been its residual.
        const auto is_done = lane_numbers() < uint32_t(next - channel);
        each_pixel(y, [&](int p, float* to) { sums[p] = is_done ? load(to) : sums[p]; });
      }
      each_pixel(y, [&](int p, float* to) { store(to, sums[p], lanes); });
    }
  }

  // A copy, which the compiler knows that no store can change.
  const SlidingPass pass_;
};

template <Grouping Kind, int Stride, class Lanes>
void slide_taps(const SlidingPass& pass) {
  if constexpr (Kind == Grouping::depthwise) {
    if (pass.taps == 7) return Slider<Kind, 7, Stride, Lanes>::run(pass);
  }
  if constexpr (Kind != Grouping::within_half) {
    if (pass.taps == 5) return Slider<Kind, 5, Stride, Lanes>::run(pass);
  }
  if (pass.taps == 3) return Slider<Kind, 3, Stride, Lanes>::run(pass);
  // A stem's filter is three or five taps wide.
  if constexpr (std::is_same_v<Lanes, Whole>) {
    if (pass.taps == 2) return Slider<Kind, 2, Stride, Lanes>::run(pass);
  }
  // A lone tap shares no input, so the caller makes any stride a longer step.
  Slider<Kind, 1, 1, Lanes>::run(pass);
}

template <Grouping Kind, class Lanes = Whole>
void slide_strides(const SlidingPass& pass) {
  pass.stride == 1 ? slide_taps<Kind, 1, Lanes>(pass) : slide_taps<Kind, 2, Lanes>(pass);
}

void slide(const SlidingPass& pass) {
  switch (pass.grouping) {
    case Grouping::depthwise:
      return slide_strides<Grouping::depthwise>(pass);
    case Grouping::within_half:
      return slide_strides<Grouping::within_half>(pass);
    case Grouping::whole_vectors:
      if (pass.end_channel < kLanes) return slide_strides<Grouping::whole_vectors, Part>(pass);
      return slide_strides<Grouping::whole_vectors>(pass);
  }
}

}  // namespace
}  // namespace ckconv::cpu
