// Bit operations that scalar and vector instructions share.
#pragma once

#include <algorithm>
#include <limits>
#include <type_traits>

#include "sim/numeric.h"

namespace ckconv::sim {

template <class T>
constexpr u32 kBitsIn = sizeof(T) * 8;

// Sign-extends where T is signed.
template <class T>
constexpr T extract_field(T value, u32 offset, u32 width) {
  if (width == 0) return 0;
  const u32 unused = width < kBitsIn<T> ? kBitsIn<T> - width : 0;
  return static_cast<T>((value >> offset) << unused) >> unused;
}

template <class T>
constexpr u32 saturate(i64 value) {
  return std::clamp<i64>(value, std::numeric_limits<T>::min(), std::numeric_limits<T>::max());
}

template <class T>
constexpr T field_mask(u32 width, u32 offset) {
  return ((T{1} << width % kBitsIn<T>)-1) << offset % kBitsIn<T>;
}

template <class T>
constexpr T reverse_bits(T value) {
  T reversed = 0;
  for (u32 i = 0; i < kBitsIn<T>; ++i, value >>= 1) reversed = reversed << 1 | (value & 1);
  return reversed;
}

template <class T>
constexpr i32 lowest_one(T value) {
  return value ? std::countr_zero(value) : -1;
}

// Counts from the top to the first one or, where T is signed, the first bit unlike the sign.
template <class T>
constexpr i32 leading_bits(T value) {
  std::make_unsigned_t<T> bits = value;
  if constexpr (std::is_signed_v<T>) bits = value < 0 ? ~bits : bits;
  return bits ? std::countl_zero(bits) : -1;
}

}  // namespace ckconv::sim
