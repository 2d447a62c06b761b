// Casts from and to uint8 and bool. The compiler vectorizes these loops.
#pragma once

#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

void widen_bytes(const void* from, float* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<const uint8_t*>(from)[i];
}

// The low bits of the whole part. NaN, and what no int32 holds, gives 0.
CKCONV_INLINE uint8_t low_byte(float value) {
  constexpr uint32_t kTwoToThe31 = 0x4f000000;
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t kept = bits & -uint32_t((bits & 0x7fffffff) < kTwoToThe31);
  return uint8_t(int32_t(__builtin_bit_cast(float, kept)));
}

void narrow_to_bytes(DType dtype, const float* __restrict from, void* to, int64_t count) {
  auto* bytes = static_cast<uint8_t*>(to);
  if (dtype == DType::boolean) {
    for (int64_t i = 0; i < count; ++i) bytes[i] = from[i] != 0;
  } else {
    for (int64_t i = 0; i < count; ++i) bytes[i] = low_byte(from[i]);
  }
}

}  // namespace
}  // namespace ckconv::cpu
