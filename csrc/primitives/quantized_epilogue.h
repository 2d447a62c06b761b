// What follows the sums of a quantized convolution. It has the functions of Epilogue.
#pragma once

#include "primitives/epilogue.h"

namespace ckconv::primitives {

// result = expression(sums * scales + bias, operands...)
template <typename Code = ShortProgram>
struct QuantizedEpilogue {
  struct Factors {
    Type type;              // That of X.
    const uint8_t* x_zero;  // Either may be null.
    const int8_t* w_zeros;
  };

  enum class Kind { channel, full, scalar };

  struct Operand {
    void* data;
    Type type;
    Kind kind;
  };

  Factors factors;
  QuantizedTensor result;
  // Without them the sums keep their bits, even if they are integers, and the result's type is
  // fp32.
  const float *scales, *bias;
  Operand operands[Instruction::kOperands - 1];
  Code program;

  __device__ bool is_aligned() const {
    bool is_aligned = takes_vectors(result.data, scales, bias);
#pragma unroll 1
    for (const Operand& operand : operands) {
      if (!operand.data) break;
      is_aligned &= operand.kind == Kind::scalar || takes_vectors(operand.data);
    }
    return is_aligned;
  }

  template <int kWidth, typename Sum>
  __device__ void store(Lanes<kWidth, Sum> sums, int channel, int64_t offset) const {
    const auto for_channels = [&](const void* data) { return load_fp32<kWidth>(data, channel); };
    const auto like_result = [&](const QuantizedTensor& x) { return x.load_any<kWidth>(offset); };
    result.store_any(offset, applied_to(sums, for_channels, like_result));
  }

  template <int kWidth, typename Sum>
  __device__ Lanes<kWidth> applied_to(Lanes<kWidth, Sum> sums, const auto& for_channels,
                                      const auto& like_result) const {
    Lanes<kWidth> values = in_floats(sums);
    if (!scales) return values;
    const Lanes<kWidth> factor = for_channels(scales), addend = for_channels(bias);
#pragma unroll
    for (int i = 0; i < kWidth; ++i) {
      values.at[i] = __builtin_fmaf(values.at[i], factor.at[i], addend.at[i]);
    }
    const auto operand = [&](int number) {
      const Operand& x = operands[number];
      if (x.kind == Kind::scalar) return Lanes<kWidth>::all(load_uniform(x.data));
      return x.kind == Kind::full ? like_result(QuantizedTensor{x.data, x.type})
                                  : for_channels(x.data);
    };
    return program.run(values, operand, [&](Instruction step, Lanes<kWidth> value) {
      return run_quantizing<false>(step, value, [&](int number) { return operands[number].data; });
    });
  }

  template <int kWidth, typename Sum>
  __device__ Lanes<kWidth> in_floats(Lanes<kWidth, Sum> sums) const {
    if (!scales) return bit_cast<Lanes<kWidth>>(sums);
    Lanes<kWidth> values;
#pragma unroll
    for (int i = 0; i < kWidth; ++i) values.at[i] = sums.at[i];
    return values;
  }
};

}  // namespace ckconv::primitives
