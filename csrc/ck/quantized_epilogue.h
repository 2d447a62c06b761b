// The expression of a quantized product, whose operands and result each have a type of their own.
#pragma once

#include "ck/fp8.h"
#include "ck/operators.h"
#include "ck/tile_shuffle.h"

namespace ckconv {

namespace op {

// The instruction for a maximum passes over NaN.
__device__ inline float quantize_within(float x, float scale, float zero_point, float least) {
  const float level = __builtin_rintf(x * __builtin_amdgcn_rcpf(scale)) + zero_point;
  return __builtin_fminf(__builtin_fmaxf(level, least), least + 255);
}

__device__ inline float quantize_uint8(float x, float scale, float zero_point) {
  return quantize_within(x, scale, zero_point, 0);
}

__device__ inline float quantize_int8(float x, float scale, float zero_point) {
  return quantize_within(x, scale, zero_point, -128);
}

__device__ inline float dequantize_uint8(float q, float scale, float zero_point) {
  return (q - zero_point) * scale;
}

__device__ inline float dequantize_int8(float q, float scale, float zero_point) {
  return dequantize_uint8(q, scale, zero_point);
}

// A result takes the bits as they are, and a later step converts them.
__device__ inline Fp8<false> quantize_fp8(float x, float scale) {
  return Fp8<false>::nearest(x * __builtin_amdgcn_rcpf(scale));
}

__device__ inline Fp8<true> quantize_fp8_fnuz(float x, float scale) {
  return Fp8<true>::nearest(x * __builtin_amdgcn_rcpf(scale));
}

}  // namespace op

// An operand of one number is a float, which the kernel loads at its start.
struct ChannelOperand {
  const float* data;
};

template <typename T>
struct FullOperand {
  const T* data;
};

template <index_t kSize>
__device__ Vector<float, kSize> values_of(float scalar, index_t, index_t) {
  Vector<float, kSize> values;
#pragma unroll
  for (float& value : values.lanes) value = scalar;
  return values;
}

template <index_t kSize>
__device__ Vector<float, kSize> values_of(ChannelOperand operand, index_t channel, index_t) {
  return *reinterpret_cast<const Vector<float, kSize>*>(operand.data + channel);
}

template <index_t kSize, typename T>
__device__ Vector<float, kSize> values_of(FullOperand<T> operand, index_t, index_t offset) {
  const auto packed = *reinterpret_cast<const Vector<T, kSize>*>(operand.data + offset);
  Vector<float, kSize> values;
#pragma unroll
  for (index_t i = 0; i < kSize; ++i) values.lanes[i] = ck::type_convert<float>(packed.lanes[i]);
  return values;
}

// result = expression(sums, operands...), for sums that have their scale and bias.
template <typename Config, index_t kSize>
__device__ void store_expression(void* result, Vector<float, kSize> sums, index_t channel,
                                 index_t offset, const auto&... operands) {
  using Result = typename Config::Result;
  Vector<Result, kSize> packed;
  [&](const auto&... loaded) {
#pragma unroll
    for (index_t i = 0; i < kSize; ++i) {
      const auto value = Config::expression(sums.lanes[i], loaded.lanes[i]...);
      if constexpr (std::is_class_v<Result>) {
        packed.lanes[i] = value;
      } else {
        packed.lanes[i] = ck::type_convert<Result>(float(value));
      }
    }
  }(values_of<kSize>(operands, channel, offset)...);
  *reinterpret_cast<Vector<Result, kSize>*>(static_cast<Result*>(result) + offset) = packed;
}

}  // namespace ckconv
