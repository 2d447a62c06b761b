// matrix_unit.h for AMD GPUs.
#pragma once

#include "primitives/tensors.h"

#if defined(__gfx90a__) || defined(__gfx942__) || defined(__gfx950__) || defined(__gfx9_4_generic__)
#define CKCONV_MFMA
#endif

namespace ckconv::primitives {

template <typename T, int kLength>
using Registers = T __attribute__((ext_vector_type(kLength)));

// A second buffer would save a barrier, but leave room for only one workgroup in 64 KiB.
constexpr int kStepBuffers = 1;

#if defined(CKCONV_MFMA) || defined(__GFX10__) || defined(__GFX11__) || defined(__GFX12__)
constexpr bool kHasPairProduct = true;

__device__ inline float add_pair_product(uint32_t a, uint32_t b, float sum) {
  using Pair = Registers<_Float16, 2>;
  return __builtin_amdgcn_fdot2(bit_cast<Pair>(a), bit_cast<Pair>(b), sum, false);
}
#else
constexpr bool kHasPairProduct = false;
__device__ float add_pair_product(uint32_t a, uint32_t b, float sum);
#endif

__device__ inline int add_quad_product(uint32_t a, uint32_t b, int sum) {
#if defined(__GFX11__) || defined(__GFX12__)
  return __builtin_amdgcn_sudot4(true, a, true, b, sum, false);
#elif defined(CKCONV_MFMA) || defined(__GFX10__)
  return __builtin_amdgcn_sdot4(a, b, sum, false);
#else
#pragma unroll
  for (int shift = 0; shift < 32; shift += 8) sum += int8_t(a >> shift) * int8_t(b >> shift);
  return sum;
#endif
}

#if defined(CKCONV_MFMA) || defined(__GFX11__) || defined(__GFX12__)
constexpr bool kHasMatrixUnit = true;
#else
constexpr bool kHasMatrixUnit = false;
#endif

// The instructions get their factors swapped, so that a lane's sums lie in one row.
struct MatrixUnit {
#if defined(CKCONV_MFMA)
  static constexpr int kWave = 64, kElements = 4;
#elif defined(__GFX11__)
  static constexpr int kWave = 32, kElements = 16;  // Both halves of a wave hold all of a factor.
#else
  static constexpr int kWave = 32, kElements = 8;
#endif
  static constexpr int kSums = 16 * 16 / kWave, kOwnRows = 1;
  using Factor = Packed<uint16_t, kElements>;
  template <typename Number>
  using SumsOf = Registers<Number, kSums>;
  using Sums = SumsOf<float>;

  __device__ static int own_row(int) { return 0; }
  __device__ static int row(int) { return thread_index() % 16; }
  __device__ static int column(int n) {
    return sixteen() * (kElements == 16 ? 1 : kSums) + past_first_column(n);
  }
  __device__ static int past_first_column(int n) { return kElements == 16 ? 2 * n : n; }

  // On CDNA an exchange reaches all 64 lanes.
  template <typename Join>
  __device__ static float along_row(float x, const Join& join) {
#pragma unroll
    for (int mask = 16; mask < kWave; mask *= 2) x = join(x, exchange(x, mask));
    return x;
  }

  __device__ static Factor as_left_factor(const Packed<uint16_t, kSums>& rounded) {
#if defined(__GFX11__)
    // One half of the wave has the even columns, and the other the odd ones.
    const auto own = bit_cast<Packed<uint32_t, 4>>(rounded);
    Packed<uint32_t, 8> pairs{};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint32_t other = bit_cast<uint32_t>(exchange(bit_cast<float>(own[i]), 16));
      const uint32_t even = sixteen() ? other : own[i], odd = sixteen() ? own[i] : other;
      pairs.set(2 * i, (even & 0xFFFF) | odd << 16);
      pairs.set(2 * i + 1, even >> 16 | (odd & 0xFFFF0000));
    }
    return bit_cast<Factor>(pairs);
#else
    return rounded;
#endif
  }

  template <bool>
  __device__ static Factor load(const uint16_t* lines, int stride) {
    return Factor::load(lines, row(0) * stride + sixteen() * kElements % 16);
  }

  template <Type kType>
  __device__ static void multiply_add(const Factor& a, const Factor& b,
                                      [[maybe_unused]] Sums& sums) {
    if constexpr (kType == Type::fp16) {
      using Halves = Registers<_Float16, kElements>;
      [[maybe_unused]] const auto x = bit_cast<Halves>(b), y = bit_cast<Halves>(a);
#if defined(CKCONV_MFMA)
      sums = __builtin_amdgcn_mfma_f32_16x16x16f16(x, y, sums, 0, 0, 0);
#elif defined(__GFX11__)
      sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32(x, y, sums);
#elif defined(__GFX12__)
      sums = __builtin_amdgcn_wmma_f32_16x16x16_f16_w32_gfx12(x, y, sums);
#endif
    } else {
      using Halves = Registers<short, kElements>;
      [[maybe_unused]] const auto x = bit_cast<Halves>(b), y = bit_cast<Halves>(a);
#if defined(CKCONV_MFMA)
      sums = __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(x, y, sums, 0, 0, 0);
#elif defined(__GFX11__)
      sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32(x, y, sums);
#elif defined(__GFX12__)
      sums = __builtin_amdgcn_wmma_f32_16x16x16_bf16_w32_gfx12(x, y, sums);
#endif
    }
  }

  template <Type>
  __device__ static void multiply_add([[maybe_unused]] const Factor& a,
                                      [[maybe_unused]] const Factor& b,
                                      [[maybe_unused]] SumsOf<int>& sums) {
#if defined(CKCONV_MFMA) && !defined(__gfx90a__)
    sums = __builtin_amdgcn_mfma_i32_16x16x32_i8(bit_cast<int64_t>(b), bit_cast<int64_t>(a), sums,
                                                 0, 0, 0);
#else
    // These instructions take 16 bytes of a line.
    struct Halves {
      Registers<int, kElements / 4> at[2];
    };
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      [[maybe_unused]] const auto x = bit_cast<Halves>(b).at[half],
                                  y = bit_cast<Halves>(a).at[half];
#if defined(__gfx90a__)
      sums = __builtin_amdgcn_mfma_i32_16x16x16i8(x[0], y[0], sums, 0, 0, 0);
#elif defined(__GFX11__)
      sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, x, true, y, sums, false);
#elif defined(__GFX12__)
      sums = __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, x, true, y, sums, false);
#endif
    }
#endif
  }

 private:
  // Which of the wave's runs of 16 lanes has this one.
  __device__ static int sixteen() { return thread_index() % kWave / 16; }
};

}  // namespace ckconv::primitives
