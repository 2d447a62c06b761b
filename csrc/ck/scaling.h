// How the products of bytes become sum (x - xz) (w - wz) * scale + bias.
//
// An unsigned x and its zero point both lose 128, by a flip of their highest bit. A load in the
// padding gives zeros, which the same XOR turns into xz, so that all windows are whole. Then
//   sum (x - xz) (w - wz) = sum x w - xz sum w - wz sum (x - xz).
// The terms may wrap around, which leaves a result that fits int32 exact.
#pragma once

#include "ck/global_window.h"
#include "ck/packed_filters.h"

namespace ckconv {

constexpr uint32_t kEachByte = 0x0101'0101;

// It follows the ConvArguments, in the order of ckconv_ort/kernels/ck/quantized_plan.py.
struct Quantization {
  const float* scales;
  const Byte* zero_point;  // Null for zero.
  const int8_t* weight_zero_points;
  const Byte* packed;  // This and the next two are as in PackingArguments.
  int64_t sums_offset;
  index_t pitch;
  index_t is_unsigned;
};

// Writes sum (x - xz) for each row of a tile, over `steps` loads of `window`.
template <index_t kDepth, bool kPadsStem, typename Window>
__device__ void sum_windows(Window window, index_t steps, int32_t zero_point, uint32_t* row_sums) {
  using Owners = typename Window::Distribution;
  constexpr index_t kRun = Owners::kRun, kRuns = Owners::kElements / kRun;
  constexpr index_t kCounted = kPadsStem ? 3 : std::min(kRun, 4), kWords = (kRun + 3) / 4;
  constexpr uint32_t kOnes = kEachByte >> 8 * (4 - kCounted), kSigns = 0x80 * kEachByte;
  uint32_t sums[kRuns] = {};
#pragma unroll 1
  for (index_t step = 0; step < steps; ++step) {
    const auto tile = window.load();
    window.move({0, kDepth});
#pragma unroll
    for (index_t i = 0; i < kRuns; ++i) {
      uint32_t words[kWords] = {};
      __builtin_memcpy(words, tile.elements.data + i * kRun, kRun);
#pragma unroll
      for (const uint32_t word : words) {
        sums[i] = __builtin_amdgcn_udot4(word ^ tile.flips[i] ^ kSigns, kOnes, sums[i], false);
      }
    }
  }
  const uint32_t zeros = uint32_t(zero_point + 128) * steps * kWords * kCounted;
  const Position first = Owners::of_thread(threadIdx.x);
#pragma unroll
  for (index_t i = 0; i < kRuns; ++i) {
    const uint32_t sum = sum_of_lanes<kDepth / kRun>(sums[i] - zeros);
    if (first.column == 0) row_sums[first.row + Owners::of_element(i * kRun).row] = sum;
  }
}

// It works on a lane's sums before they are regrouped, while those lie in few columns.
template <typename Config>
struct Scaling {
  using Sum = typename Config::Sum;
  static constexpr bool kIntegers = std::is_integral_v<Sum>;
  static constexpr bool kStoresSums = std::is_same_v<typename Config::Result, int32_t>;

  struct Terms {
    float scale, bias;
    uint32_t excess = 0, weight_zero_point = 0;
  };

  __device__ static Flips flips_of(const Quantization& quantization) {
    if constexpr (!kIntegers) return {};
    // A branch around the load would wait for it before the first tile's loads begin.
    const bool is_given = quantization.zero_point;
    const uint32_t stored = *(is_given ? quantization.zero_point : quantization.packed) * is_given;
    const uint32_t sign = quantization.is_unsigned ? 0x80 : 0;
    return {sign * kEachByte, (stored ^ sign) * kEachByte};
  }

  __device__ __forceinline__ Terms terms_of(index_t channel) const {
    Terms terms{quantization.scales[channel], args.bias[channel]};
    if constexpr (kIntegers) {
      const auto* filter_sums =
          reinterpret_cast<const uint32_t*>(quantization.packed + quantization.sums_offset);
      terms.excess = filter_sums[first_of_set + channel] * (zero_point() & -is_first_part);
    }
    if constexpr (Config::kHasWeightZeroPoints) {
      terms.weight_zero_point = quantization.weight_zero_points[channel];
    }
    return terms;
  }

  // A sum that is stored as it is keeps its bits.
  __device__ __forceinline__ float scaled(Sum sum, const Terms& terms) const {
    if (kStoresSums || args.partials) return std::bit_cast<float>(sum);
    return sum * terms.scale + terms.bias;
  }

  // `loads` is the window of X that gave the tile, in `steps` steps.
  template <typename Encoding>
  __device__ __forceinline__ Tile<float, Encoding> operator()(const Tile<Sum, Encoding>& tile,
                                                              const auto& loads, index_t steps,
                                                              void* lds) const {
    auto* const row_sums = static_cast<uint32_t*>(lds);
    if constexpr (Config::kHasWeightZeroPoints) {
      ck::block_sync_lds();
      sum_windows<Config::Tile::at(2), Config::kPadsStem>(loads, steps, zero_point(), row_sums);
      ck::block_sync_lds();
    }
    using Owners = Distribution<Encoding>;
    constexpr index_t kApart = Config::Waves::at(1) * Config::WarpTile::at(1);
    const Position first = Owners::of_thread(threadIdx.x);
    Terms terms[Config::Tile::at(1) / kApart];
#pragma unroll
    for (index_t i = 0; i < std::ssize(terms); ++i) {
      terms[i] = terms_of(std::min(first_channel + first.column + i * kApart, last_channel));
    }
    Tile<float, Encoding> result;
#pragma unroll
    for (index_t i = 0; i < Owners::kElements; ++i) {
      const Position distance = Owners::of_element(i);
      const Terms& own = terms[distance.column / kApart];
      Sum sum = tile.elements.data[i];
      if constexpr (kIntegers) sum -= own.excess;
      if constexpr (Config::kHasWeightZeroPoints) {
        sum -= own.weight_zero_point * row_sums[first.row + distance.row];
      }
      result.elements.data[i] = scaled(sum, own);
    }
    return result;
  }

  __device__ int32_t zero_point() const { return int8_t(flips.absent); }

  const ConvArguments& args;
  const Quantization& quantization;
  Flips flips;
  index_t first_channel, last_channel;  // Of the tile, and of its group.
  index_t first_of_set;                 // Among the packed filters.
  bool is_first_part;  // Of a reduction that has taps. It makes up for the whole filter's sum.
};

}  // namespace ckconv
