// Fused elementwise work: a short program over fp32 values. The twin of
// ckconv_ort/ops/expression.py.
#pragma once

#include <array>
#include <cstddef>
#include <vector>

namespace ckconv {

inline constexpr size_t kMaxSteps = 32;
inline constexpr size_t kMaxOperands = 16;

// The values are stored in models.
enum class Operator {
  neg = 1,
  abs,
  sqrt,
  reciprocal,
  exp,
  log,
  erf,
  tanh,
  sigmoid,
  softplus,
  relu,
  hard_swish,
  gelu,
  gelu_tanh,
  sin,
  cos,
  floor,
  ceil,
  round,
  sign,

  add = 32,
  sub,
  mul,
  div,
  min,
  max,
  prelu,
  elu,
  pow,
  less,
  less_equal,
  equal,
  not_equal,
  quantize_fp8,
  quantize_fp8_fnuz,

  hard_sigmoid = 64,
  where,
  quantize_uint8,
  quantize_int8,
  dequantize_uint8,
  dequantize_int8,
};

// Those that every op with an expression takes.
constexpr bool is_common(Operator code) {
  return (code >= Operator::neg && code <= Operator::gelu_tanh) ||
         (code >= Operator::add && code <= Operator::elu) || code == Operator::hard_sigmoid;
}

// Those that only CkElementwise takes.
[[gnu::always_inline]] constexpr bool is_standalone(Operator code) {
  return (code >= Operator::sin && code <= Operator::sign) ||
         (code >= Operator::pow && code <= Operator::not_equal) || code == Operator::where;
}

// Those that only the quantized ops take.
[[gnu::always_inline]] constexpr bool is_quantizing(Operator code) {
  return code == Operator::quantize_fp8 || code == Operator::quantize_fp8_fnuz ||
         (code >= Operator::quantize_uint8 && code <= Operator::dequantize_int8);
}

[[gnu::always_inline]] constexpr size_t arity(Operator code) {
  return 1 + static_cast<size_t>(code) / 32;
}

struct Step {
  Operator code;
  std::array<size_t, 3> arguments;  // Zero past the operator's arity.
};

// Values are numbered: first the operands, then one for each step. The last value is the result.
using Expression = std::vector<Step>;

}  // namespace ckconv
