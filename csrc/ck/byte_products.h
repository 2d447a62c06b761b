// The matrix instructions for 8-bit factors, as warp products of CK's.
//
// A lane holds one chunk of LDS of each factor, as with fp16, and takes as many instructions for it
// as its target needs. CK's own hold half a chunk, and multiply integers as floats on gfx90a.
#pragma once

#include "ck/lds_window.h"

namespace ckconv {

// The type of the sums tells what a factor's bytes are: int8, or else the target's fp8.
using Byte = uint8_t;

#ifdef __gfx11__
constexpr index_t kFactorCopies = 2;
#else
constexpr index_t kFactorCopies = 1;
#endif

template <index_t kSide>
constexpr index_t kLanesInDepth = ck::get_warp_size() / kFactorCopies / kSide;

// How deep a warp product is, in a tile of `kDepth`. On gfx950, fp8 is twice as fast in two chunks.
template <typename Sum, index_t kSide, index_t kDepth>
constexpr index_t byte_step() {
  constexpr index_t kOne = kLanesInDepth<kSide> * kChunkBytes;
#ifdef __gfx950__
  if (std::is_floating_point_v<Sum> && kDepth >= 2 * kOne) return 2 * kOne;
#endif
  return kOne;
}

template <typename Sum, index_t kSide, index_t kDepth>
struct ByteProducts {
  using Impl = ByteProducts;
  using ADataType = Byte;
  using BDataType = Byte;
  using CDataType = Sum;
  static constexpr index_t kM = kSide, kN = kSide, kK = kDepth;
  static constexpr index_t kKPerThread = kDepth / kLanesInDepth<kSide>;
  static constexpr index_t kCMLane = ck::get_warp_size() / kSide;

  using AWarpDstrEncoding = ck::tile_distribution_encoding<
      ck::sequence<kFactorCopies>,
      ck::tuple<ck::sequence<kSide>,
                ck::sequence<kKPerThread / kChunkBytes, kLanesInDepth<kSide>, kChunkBytes>>,
      ck::tuple<ck::sequence<0, 2, 1>>, ck::tuple<ck::sequence<0, 1, 0>>, ck::sequence<2, 2>,
      ck::sequence<0, 2>>;
  using BWarpDstrEncoding = AWarpDstrEncoding;
  using CWarpDstrEncoding = typename ck::WarpGemmDispatcher<ck::half_t, ck::half_t, float, kSide,
                                                            kSide, 16, false>::CWarpDstrEncoding;

  static constexpr index_t get_num_of_access() { return 1; }

  __device__ __forceinline__ void operator()(auto& sums, const auto& a, const auto& b, auto) const {
    struct Parts {
      Part parts[kKPerThread / sizeof(Part)];
    };
    const Parts as = __builtin_bit_cast(Parts, a), bs = __builtin_bit_cast(Parts, b);
#pragma unroll
    for (index_t i = 0; i < std::ssize(as.parts); ++i)
      sums = product(as.parts[i], bs.parts[i], sums);
  }

 private:
  static constexpr bool kIntegers = std::is_integral_v<Sum>;

  // A part is what a lane gives one instruction.
#if defined(__gfx11__)
  using Part = ck::int32x4_t;
  __device__ static auto product(Part a, Part b, auto c) {
    return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32(true, a, true, b, c, false);
  }
#elif defined(__gfx12__)
  using Part = ck::int32x2_t;
  __device__ static auto product(Part a, Part b, auto c) {
    if constexpr (kIntegers) {
      return __builtin_amdgcn_wmma_i32_16x16x16_iu8_w32_gfx12(true, a, true, b, c, false);
    } else {
      return __builtin_amdgcn_wmma_f32_16x16x16_fp8_fp8_w32_gfx12(a, b, c);
    }
  }
#elif defined(__gfx90a__)
  using Part = int32_t;
  __device__ static auto product(Part a, Part b, auto c) {
    if constexpr (kSide == 32) return __builtin_amdgcn_mfma_i32_32x32x8i8(a, b, c, 0, 0, 0);
    if constexpr (kSide == 16) return __builtin_amdgcn_mfma_i32_16x16x16i8(a, b, c, 0, 0, 0);
  }
#else
#ifdef __gfx950__
  using Part =
      std::conditional_t<kIntegers, ck::int32x4_t,
                         std::conditional_t<(kKPerThread > kChunkBytes), ck::int32x8_t, int64_t>>;
  // With no scales, LLVM picks the plain instruction.
  __device__ static auto product(ck::int32x8_t a, ck::int32x8_t b, auto c) {
    if constexpr (kSide == 32) {
      return __builtin_amdgcn_mfma_scale_f32_32x32x64_f8f6f4(a, b, c, 0, 0, 0, 0, 0, 0);
    } else {
      return __builtin_amdgcn_mfma_scale_f32_16x16x128_f8f6f4(a, b, c, 0, 0, 0, 0, 0, 0);
    }
  }
  __device__ static auto product(ck::int32x4_t a, ck::int32x4_t b, auto c) {
    if constexpr (kSide == 32) return __builtin_amdgcn_mfma_i32_32x32x32_i8(a, b, c, 0, 0, 0);
    if constexpr (kSide == 16) return __builtin_amdgcn_mfma_i32_16x16x64_i8(a, b, c, 0, 0, 0);
  }
#else
  using Part = int64_t;
#endif
  __device__ static auto product(int64_t a, int64_t b, auto c) {
    if constexpr (kIntegers) {
      if constexpr (kSide == 32) return __builtin_amdgcn_mfma_i32_32x32x16_i8(a, b, c, 0, 0, 0);
      if constexpr (kSide == 16) return __builtin_amdgcn_mfma_i32_16x16x32_i8(a, b, c, 0, 0, 0);
    } else if constexpr (kSide == 32) {
      return __builtin_amdgcn_mfma_f32_32x32x16_fp8_fp8(a, b, c, 0, 0, 0);
    } else {
      return __builtin_amdgcn_mfma_f32_16x16x32_fp8_fp8(a, b, c, 0, 0, 0);
    }
  }
#endif
};

}  // namespace ckconv

template <typename Sum, ck_tile::index_t kSide, ck_tile::index_t kDepth>
struct ck_tile::impl::WarpGemmDispatcher<ckconv::Byte, ckconv::Byte, Sum, kSide, kSide, kDepth,
                                         false> {
  using Type = WarpGemmImpl<ckconv::ByteProducts<Sum, kSide, kDepth>>;
};
