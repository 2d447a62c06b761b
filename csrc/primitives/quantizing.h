// The 8-bit types of the quantized ops. A thread holds such an element as its number, in fp32.
#pragma once

#include "primitives/tensors.h"

namespace ckconv::primitives {

__host__ __device__ constexpr bool is_fp8(Type type) {
  return type == Type::fp8 || type == Type::fp8_fnuz;
}

// With its fields at the low end of fp32's, a number is too small by this factor, subnormal or not.
__device__ inline float fp8_factor(Type type) { return type == Type::fp8 ? 0x1p120f : 0x1p119f; }

__device__ inline float from_fp8(uint8_t bits, Type type) {
  const bool is_nan = type == Type::fp8 ? (bits & 0x7F) == 0x7F : bits == 0x80;
  const float small = bit_cast<float>(uint32_t(int8_t(bits)) << 20 & 0x87F00000);
  return is_nan ? bit_cast<float>(0x7FC00000) : small * fp8_factor(type);
}

// For a number that the type has, or NaN.
__device__ inline uint8_t to_fp8(float x, Type type) {
  const uint32_t small = bit_cast<uint32_t>(x * (1 / fp8_factor(type)));
  const uint8_t bits = (small >> 24 & 0x80) | (small >> 20 & 0x7F);
  if (type == Type::fp8) return x != x ? 0x7F : bits;
  return x != x ? 0x80 : x == 0 ? 0 : bits;
}

// The type's nearest number, of two the even one. NaN stays.
__device__ inline float nearest_fp8(float x, Type type) {
  const float most = type == Type::fp8 ? 448 : 240;
  const float least_normal = type == Type::fp8 ? 0x1p-6f : 0x1p-7f;
  const float size = __builtin_fabsf(x) > most ? most : __builtin_fabsf(x);
  const float octave = bit_cast<float>(bit_cast<uint32_t>(size) & 0x7F800000);
  // A sum with this keeps three bits of the fraction.
  const float large = __builtin_fmaxf(octave, least_normal) * 0x1p20f;
  return __builtin_copysignf(size + large - large, x);
}

// For uint8 and int8. NaN gives the least number.
__device__ inline float nearest_integer(float x, float zero_point, Type type) {
  const float least = type == Type::int8 ? -128 : 0;
  return __builtin_fminf(__builtin_fmaxf(__builtin_rintf(x) + zero_point, least), least + 255);
}

// QuantizeLinear, of values that have been divided by the scale. fp8 has no zero point.
template <int kWidth>
__device__ Lanes<kWidth> quantized(Lanes<kWidth> scaled, float zero_point, Type type) {
  if (is_fp8(type)) {
#pragma unroll
    for (float& x : scaled.at) x = nearest_fp8(x, type);
  } else {
#pragma unroll
    for (float& x : scaled.at) x = nearest_integer(x, zero_point, type);
  }
  return scaled;
}

template <int kWidth>
__device__ Lanes<kWidth> dequantized(Lanes<kWidth> numbers, float scale, float zero_point) {
#pragma unroll
  for (float& x : numbers.at) x = (x - zero_point) * scale;
  return numbers;
}

// A Tensor that may have those types too. Kernels for floats alone are spared their code.
struct QuantizedTensor {
  void* data;
  Type type;

  template <int kWidth>
  __device__ Lanes<kWidth> load_any(int64_t offset) const {
    if (type == Type::int8) {
      return load_as<uint8_t, kWidth>(data, offset, [](int8_t x) { return float(x); });
    }
    if (!is_fp8(type)) return Tensor{data, type}.load_any<kWidth>(offset);
    return load_as<uint8_t, kWidth>(data, offset, [&](uint8_t x) { return from_fp8(x, type); });
  }

  // An 8-bit type has to have the numbers.
  template <int kWidth>
  __device__ void store_any(int64_t offset, const Lanes<kWidth>& lanes) const {
    if (type == Type::uint8 || type == Type::int8) {
      return store_as<uint8_t>(data, offset, lanes, [](float x) { return uint8_t(int32_t(x)); });
    }
    if (!is_fp8(type)) return Tensor{data, type}.store(offset, lanes);
    store_as<uint8_t>(data, offset, lanes, [&](float x) { return to_fp8(x, type); });
  }

  // As Tensor's. A mask counts as uint8.
  template <typename Use>
  __device__ void with_known_type(const Use& use) const {
    if (type == Type::uint8 || type == Type::boolean) return use(as(Type::uint8));
    if (type == Type::int8) return use(as(Type::int8));
    if (type == Type::fp8) return use(as(Type::fp8));
    if (type == Type::fp8_fnuz) return use(as(Type::fp8_fnuz));
    Tensor{data, type}.with_known_type([&](const Tensor& known) { use(as(known.type)); });
  }

 private:
  __device__ QuantizedTensor as(Type known) const { return {data, known}; }
};

}  // namespace ckconv::primitives
