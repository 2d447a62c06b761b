// What follows the sums of a convolution.
#pragma once

#include "primitives/program.h"

namespace ckconv::primitives {

// result = expression(clamp(sums + bias + residual), operands...), rounded once.
template <typename Code = ShortProgram>
struct Epilogue {
  Tensor result;
  const float* bias;  // Either addend may be null.
  void* residual;
  float clamp_min, clamp_max;
  // A bit for each operand that is like the result. The others have a float for each channel.
  uint32_t full_operands;
  void* operands[Instruction::kOperands - 1];
  Code program;

  // Whether its addresses allow vectors.
  __device__ bool is_aligned() const {
    bool is_aligned = takes_vectors(result.data, bias, residual);
#pragma unroll 1
    for (const void* operand : operands) {
      if (!operand) break;
      is_aligned &= takes_vectors(operand);
    }
    return is_aligned;
  }

  template <int kWidth>
  __device__ void store(Lanes<kWidth> sums, int channel, int64_t offset) const {
    store(sums, channel, offset, result.type);
  }

  // For a kernel that knows the result's type.
  template <int kWidth>
  __device__ void store(Lanes<kWidth> sums, int channel, int64_t offset, Type type) const {
    const auto for_channels = [&](const void* data) { return load_fp32<kWidth>(data, channel); };
    const auto like_result = [&](const Tensor& x) {
      return Tensor{x.data, type}.load<kWidth>(offset);
    };
    Tensor{result.data, type}.store(offset, applied_to(sums, for_channels, like_result));
  }

  // The two functions load a tensor's elements that go with the sums.
  template <int kWidth>
  __device__ Lanes<kWidth> applied_to(Lanes<kWidth> sums, const auto& for_channels,
                                      const auto& like_result) const {
    if (bias) sums += for_channels(bias);
    if (residual) sums += like_result(Tensor{residual, result.type});
#pragma unroll
    for (float& sum : sums.at) {
      // Comparisons, unlike min and max, let NaN through.
      sum = sum < clamp_min ? clamp_min : sum;
      sum = sum > clamp_max ? clamp_max : sum;
    }
    return program.run(sums, [&](int number) {
      void* data = operands[number];
      return full_operands >> number & 1 ? like_result(Tensor{data, result.type})
                                         : for_channels(data);
    });
  }
};

}  // namespace ckconv::primitives
