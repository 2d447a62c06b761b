// A vector of floats, and all that differs between instruction sets.
//
// Everything in this folder has internal linkage and calls no inline function of another header
// but the intrinsics. The linker keeps one copy of such a function for the whole library, and
// might keep the one that was compiled for AVX-512.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/problem.h"

#if defined(CKCONV_PATH_AVX512) || defined(CKCONV_PATH_AVX2)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

// Arrays of vectors stay in registers only if every loop over them is unrolled and inlined.
#define CKCONV_INLINE inline __attribute__((always_inline))
#define CKCONV_UNROLL _Pragma("GCC unroll 16")
// Unrolling these would gain little, and cost much time to compile.
#define CKCONV_ROLLED _Pragma("GCC unroll 1")

namespace ckconv::cpu {
namespace {

// A tile of six rows takes 24 of 32 registers, or 12 of 16; the rest hold its operands.
#if defined(CKCONV_PATH_AVX512)
constexpr int kLanes = 16, kTileVectors = 4;
#elif defined(CKCONV_PATH_AVX2)
constexpr int kLanes = 8, kTileVectors = 2;
#elif defined(__aarch64__)
constexpr int kLanes = 4, kTileVectors = 3;  // Each row's operand takes a register here.
#else
constexpr int kLanes = 4, kTileVectors = 2;
#endif

using Vec = float __attribute__((vector_size(4 * kLanes)));
using Words = uint32_t __attribute__((vector_size(4 * kLanes)));
using Integers = int32_t __attribute__((vector_size(4 * kLanes)));
using Shorts = uint16_t __attribute__((vector_size(2 * kLanes)));

enum class Half : uint16_t {};
enum class BFloat : uint16_t {};

// How many lanes an access covers: all of them, or the first `count`. The others load as zero.
struct Whole {};
struct Part {
  int count;
};

constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }

// Subtracting zero changes no value, so compilers emit the broadcast alone.
CKCONV_INLINE Vec splat(float value) { return value - Vec{}; }

template <class Bits>
CKCONV_INLINE Bits load_bits(const void* from, Whole) {
  Bits bits;
  std::memcpy(&bits, from, sizeof bits);
  return bits;
}

template <class Bits>
CKCONV_INLINE void store_bits(void* to, Bits bits, Whole) {
  std::memcpy(to, &bits, sizeof bits);
}

template <class Bits>
CKCONV_INLINE Bits load_bits(const void* from, Part part) {
#if defined(CKCONV_PATH_AVX512)
  const __mmask16 mask = (1u << part.count) - 1;
  if constexpr (sizeof(Bits) == sizeof(Vec)) {
    return Bits(_mm512_maskz_loadu_ps(mask, from));
  } else {
    return Bits(_mm256_maskz_loadu_epi16(mask, from));
  }
#else
#if defined(CKCONV_PATH_AVX2)
  if constexpr (sizeof(Bits) == sizeof(Vec)) {
    const auto mask = Words{0, 1, 2, 3, 4, 5, 6, 7} < uint32_t(part.count);
    return Bits(_mm256_maskload_ps(static_cast<const float*>(from), __m256i(mask)));
  }
#endif
  Bits bits{};
  std::memcpy(&bits, from, part.count * sizeof bits[0]);
  return bits;
#endif
}

template <class Bits>
CKCONV_INLINE void store_bits(void* to, Bits bits, Part part) {
#if defined(CKCONV_PATH_AVX512)
  const __mmask16 mask = (1u << part.count) - 1;
  if constexpr (sizeof(Bits) == sizeof(Vec)) {
    _mm512_mask_storeu_ps(to, mask, __m512(bits));
  } else {
    _mm256_mask_storeu_epi16(to, mask, __m256i(bits));
  }
#else
  // Pieces of fixed sizes, as a call costs more. AVX2's masked store is slower still on AMD.
  constexpr int kSize = sizeof bits[0];
  int done = 0;
  CKCONV_UNROLL for (int piece = kLanes; piece > 0; piece /= 2) {
    if (!(part.count & piece)) continue;
    std::memcpy(static_cast<char*>(to) + done, reinterpret_cast<char*>(&bits) + done,
                piece * kSize);
    done += piece * kSize;
  }
#endif
}

// Spelled out, so that every tile shape rounds alike whatever the compiler would contract.
CKCONV_INLINE Vec multiply_add(Vec a, Vec b, Vec sum) {
#if defined(CKCONV_PATH_AVX512)
  return _mm512_fmadd_ps(a, b, sum);
#elif defined(CKCONV_PATH_AVX2)
  return _mm256_fmadd_ps(a, b, sum);
#elif defined(__aarch64__)
  return vfmaq_f32(sum, a, b);
#else
  return a * b + sum;
#endif
}

// The same, in place and in order. With only 16 registers, GCC would spill some of a tile's sums.
CKCONV_INLINE void add_product(Vec& sum, Vec a, Vec b) {
#if defined(CKCONV_PATH_AVX2)
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
  sum = multiply_add(a, b, sum);
#endif
}

// These keep a NaN in `x`. Given a constant bound, GCC would compare and blend.
CKCONV_INLINE Vec at_least(Vec x, Vec low) {
#if defined(CKCONV_PATH_AVX512)
  return _mm512_maskz_max_ps(0xffff, low, x);
#elif defined(CKCONV_PATH_AVX2)
  return _mm256_max_ps(low, x);
#else
  return low > x ? low : x;
#endif
}

CKCONV_INLINE Vec at_most(Vec x, Vec high) {
#if defined(CKCONV_PATH_AVX512)
  return _mm512_maskz_min_ps(0xffff, high, x);
#elif defined(CKCONV_PATH_AVX2)
  return _mm256_min_ps(high, x);
#else
  return high < x ? high : x;
#endif
}

CKCONV_INLINE Vec square_root(Vec values) {
#if defined(CKCONV_PATH_AVX512)
  return _mm512_maskz_sqrt_ps(0xffff, values);
#elif defined(CKCONV_PATH_AVX2)
  return _mm256_sqrt_ps(values);
#else
  CKCONV_UNROLL for (int lane = 0; lane < kLanes; ++lane) values[lane] =
      __builtin_sqrtf(values[lane]);
  return values;
#endif
}

CKCONV_INLINE Words lane_numbers() {
  Words numbers{};
  CKCONV_UNROLL for (int lane = 0; lane < kLanes; ++lane) numbers[lane] = lane;
  return numbers;
}

// Lane i of the result is values[lanes[i]].
CKCONV_INLINE Vec permute(Vec values, Words lanes) {
#if defined(CKCONV_PATH_AVX512)
  return _mm512_maskz_permutexvar_ps(0xffff, __m512i(lanes), values);
#elif defined(CKCONV_PATH_AVX2)
  return _mm256_permutevar8x32_ps(values, __m256i(lanes));
#else
  return Vec{values[lanes[0]], values[lanes[1]], values[lanes[2]], values[lanes[3]]};
#endif
}

// The same, where no lane leaves its half of the vector.
CKCONV_INLINE Vec permute_within_half(Vec values, Words lanes) {
#if defined(CKCONV_PATH_AVX2)
  return _mm256_permutevar_ps(values, __m256i(lanes));
#else
  return permute(values, lanes);
#endif
}

// Interleaves half of `a` with half of `b`, from the lane `First` on.
template <int First, int... Lane>
CKCONV_INLINE Vec zip(Vec a, Vec b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kLanes)...);
#else
  return __builtin_shuffle(a, b, Words{(First + Lane / 2 + Lane % 2 * kLanes)...});
#endif
}

CKCONV_INLINE Vec from_half(Shorts halves) {
#if defined(CKCONV_PATH_AVX512)
  return _mm512_maskz_cvtph_ps(0xffff, __m256i(halves));
#elif defined(CKCONV_PATH_AVX2)
  return _mm256_cvtph_ps(__m128i(halves));
#else
  const Words bits = __builtin_convertvector(halves, Words);
  const Words exponent = bits & 0x7c00;
  const Words normal = ((bits & 0x7fff) << 13) + ((127 - 15) << 23);
  // Lends a subnormal the leading one that it lacks, and takes it off again in floating point.
  const Words subnormal = Words(Vec(normal + (1 << 23)) - 0x1p-14f);
  const Words size = exponent == 0 ? subnormal : exponent == 0x7c00 ? normal | 0x7f800000 : normal;
  return Vec(size | (bits & 0x8000) << 16);
#endif
}

// Rounds to the nearest, ties to even; what is too large becomes infinite.
CKCONV_INLINE Shorts to_half(Vec values) {
#if defined(CKCONV_PATH_AVX512)
  return Shorts(_mm512_maskz_cvtps_ph(0xffff, values, _MM_FROUND_TO_NEAREST_INT));
#elif defined(CKCONV_PATH_AVX2)
  return Shorts(_mm256_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
#else
  const Words size = Words(values) & 0x7fffffff;
  const Words normal = (size - ((127 - 15) << 23) + 0xfff + (size >> 13 & 1)) >> 13;
  // The last place of 0.5 is the smallest half, so the addition does the rounding.
  const Words subnormal = Words(Vec(size) + 0.5f) - Words(splat(0.5f));
  Words bits = Vec(size) < 0x1p-14f ? subnormal : normal;
  bits = Vec(size) >= 0x1p16f ? Words{} + 0x7c00 : bits;
  bits = values != values ? Words{} + 0x7e00 : bits;
  return __builtin_convertvector(bits | (Words(values) >> 16 & 0x8000), Shorts);
#endif
}

CKCONV_INLINE Vec from_bfloat(Shorts bits) {
  return Vec(__builtin_convertvector(bits, Words) << 16);
}

CKCONV_INLINE Shorts to_bfloat(Vec values) {
  const Words bits = Words(values);
  const Words rounded = bits + 0x7fff + (bits >> 16 & 1);
  // Rounding could carry a NaN into infinity or zero.
  return __builtin_convertvector((values != values ? bits | 0x400000 : rounded) >> 16, Shorts);
}

template <class T, class Lanes = Whole>
CKCONV_INLINE Vec load(const T* from, Lanes lanes = {}) {
  if constexpr (std::is_same_v<T, float>) {
    return load_bits<Vec>(from, lanes);
  } else if constexpr (std::is_same_v<T, Half>) {
    return from_half(load_bits<Shorts>(from, lanes));
  } else {
    return from_bfloat(load_bits<Shorts>(from, lanes));
  }
}

template <class T, class Lanes = Whole>
CKCONV_INLINE void store(T* to, Vec values, Lanes lanes = {}) {
  if constexpr (std::is_same_v<T, float>) {
    store_bits(to, values, lanes);
  } else if constexpr (std::is_same_v<T, Half>) {
    store_bits(to, to_half(values), lanes);
  } else {
    store_bits(to, to_bfloat(values), lanes);
  }
}

// Else the compiler works out every multiple of a stride before the loops, and spills them all.
template <class Integer>
CKCONV_INLINE void keep_in_register(Integer& value) {
  asm volatile("" : "+r"(value));
}

// Calls body(T{}) with the type that stores `dtype`.
template <class Body>
CKCONV_INLINE void with_type(DType dtype, Body body) {
  switch (dtype) {
    case DType::f32:
      return body(float{});
    case DType::f16:
      return body(Half{});
    case DType::bf16:
      return body(BFloat{});
    default:
      __builtin_trap();  // No op with a CPU kernel declares another type.
  }
}

// Calls body(first element, lanes) for each vector of a row.
template <class Body>
CKCONV_INLINE void for_each_vector(int64_t count, Body body) {
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) body(first, Whole{});
  if (first < count) body(first, Part{int(count - first)});
}

}  // namespace
}  // namespace ckconv::cpu
