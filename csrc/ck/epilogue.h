// Our fused epilogue. CK's own rounds the accumulator first and cannot take a per-group bias.
#pragma once

#include "ck/operators.h"
#include "ck/tile_shuffle.h"

namespace ckconv {

template <typename Element, index_t kSize>
__device__ Vector<float, kSize> load_operand(const Operand& operand, index_t channel,
                                             index_t offset) {
  Vector<float, kSize> values;
  if (!operand.is_full) return static_cast<const decltype(values)*>(operand.data)[channel / kSize];
  const auto packed = static_cast<const Vector<Element, kSize>*>(operand.data)[offset / kSize];
#pragma unroll
  for (index_t i = 0; i < kSize; ++i) values.lanes[i] = ck::type_convert<float>(packed.lanes[i]);
  return values;
}

// result = expression(clamp(sums + bias + residual), operands...), in fp32 and rounded once.
// Either addend may be absent.
template <typename Config, index_t kSize>
__device__ void store_result(const ConvArguments& args, Vector<float, kSize> sums, index_t channel,
                             index_t offset, const auto&... operands) {
  using Element = typename Config::Element;
  using Packed = Vector<Element, kSize>;
  Vector<float, kSize> biases{};
  Packed packed{};
  if (args.bias) biases = *reinterpret_cast<const Vector<float, kSize>*>(args.bias + channel);
  if (args.residual) packed = static_cast<const Packed*>(args.residual)[offset / kSize];
  [&](const auto&... loaded) {
#pragma unroll
    for (index_t i = 0; i < kSize; ++i) {
      float value = sums.lanes[i] + biases.lanes[i] + ck::type_convert<float>(packed.lanes[i]);
      // Comparisons, unlike min and max, let NaN through.
      value = value < args.clamp_min ? args.clamp_min : value;
      value = value > args.clamp_max ? args.clamp_max : value;
      packed.lanes[i] = ck::type_convert<Element>(Config::expression(value, loaded.lanes[i]...));
    }
  }(load_operand<Element, kSize>(operands, channel, offset)...);
  static_cast<Packed*>(args.result)[offset / kSize] = packed;
}

// Writes `sums` at `partials`, or adds them to what is there.
template <index_t kSize>
__device__ void store_partial(float* partials, Vector<float, kSize> sums, bool add) {
  auto& stored = *reinterpret_cast<Vector<float, kSize>*>(partials);
  if (add) {
#pragma unroll
    for (index_t i = 0; i < kSize; ++i) sums.lanes[i] += stored.lanes[i];
  }
  stored = sums;
}

}  // namespace ckconv
