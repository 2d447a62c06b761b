// Our fused epilogue. CK's own rounds the accumulator first and cannot take a per-group bias.
#pragma once

#include "ck/tile_shuffle.h"

namespace ckconv {

// result = clamp(sums + bias + residual), in fp32 and rounded once. Either addend may be absent.
template <typename Element, index_t kSize>
__device__ void store_result(const ConvArguments& args, Vector<float, kSize> sums, index_t channel,
                             index_t offset) {
  using Packed = Vector<Element, kSize>;
  Vector<float, kSize> biases{};
  Packed packed{};
  if (args.bias) biases = *reinterpret_cast<const Vector<float, kSize>*>(args.bias + channel);
  if (args.residual) packed = static_cast<const Packed*>(args.residual)[offset / kSize];
#pragma unroll
  for (index_t i = 0; i < kSize; ++i) {
    float value = sums.lanes[i] + biases.lanes[i] + ck::type_convert<float>(packed.lanes[i]);
    // Comparisons, unlike min and max, let NaN through.
    value = value < args.clamp_min ? args.clamp_min : value;
    value = value > args.clamp_max ? args.clamp_max : value;
    packed.lanes[i] = ck::type_convert<Element>(value);
  }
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
