// The two encodings of fp8. A target converts its own in one instruction.
#pragma once

#include "ck/arguments.h"

namespace ckconv {

// OCP's E4M3, or with `kFnuz` AMD's first, whose one NaN has the bits of -0.
template <bool kFnuz>
struct Fp8 {
  uint8_t bits;

  // It saturates, and ties go to the even number.
  __device__ static Fp8 nearest(float x) {
    x = __builtin_fabsf(x) > kLargest ? __builtin_copysignf(kLargest, x) : x;
    if constexpr (kIsNative) {
      return {uint8_t(__builtin_amdgcn_cvt_pk_fp8_f32(x, x, 0, false))};
    } else {
      // This power of two has the step between the numbers around x as its last bit.
      const uint32_t exponent = std::max(std::bit_cast<uint32_t>(x) & 0x7F80'0000, kLeastNormal);
      const float shift = std::bit_cast<float>(exponent + (20 << 23));
      const float rounded = __builtin_fabsf(x) + shift - shift;
      const uint32_t size = std::bit_cast<uint32_t>(rounded * (1 / kBiasGap)) >> 20;
      const uint32_t sign = kFnuz && size == 0 ? 0 : std::bit_cast<uint32_t>(x) >> 31 << 7;
      return {uint8_t(x != x ? kNaN : sign | size)};
    }
  }

  __device__ explicit operator float() const {
    if constexpr (kIsNative) {
      return __builtin_amdgcn_cvt_f32_fp8(bits, 0);
    } else {
      const float x = std::bit_cast<float>((bits & 0x80u) << 24 | (bits & 0x7Fu) << 20) * kBiasGap;
      return (kFnuz ? bits : bits & 0x7F) == kNaN ? __builtin_nanf("") : x;
    }
  }

 private:
#if defined(__gfx942__)
  static constexpr bool kIsNative = kFnuz;
#elif defined(__gfx950__) || defined(__gfx12__)
  static constexpr bool kIsNative = !kFnuz;
#else
  static constexpr bool kIsNative = false;
#endif
  static constexpr float kLargest = kFnuz ? 240 : 448;
  static constexpr float kBiasGap = kFnuz ? 0x1p119f : 0x1p120f;  // Of its exponent and fp32's.
  static constexpr uint32_t kLeastNormal = (kFnuz ? 120 : 121) << 23, kNaN = kFnuz ? 0x80 : 0x7F;
};

}  // namespace ckconv
