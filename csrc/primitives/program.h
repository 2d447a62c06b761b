// An expression that arrives with the launch, as ckconv_ort/kernels/primitives/program.py codes it.
//
// The machine has an accumulator and a few slots, all in registers. Every thread takes the same
// branches, so an instruction is decoded once for a whole wave.
#pragma once

#include "primitives/quantizing.h"
#include "primitives/standalone.h"

// A CK Tile instance has them from its precompiled header, perhaps of another installation.
#ifndef CK_TILE_DEVICE
#include "ck/operators.h"
#endif

// Each operator's name and number in ckconv_ort/ops/expression.py, and its arguments.
// clang-format off
#define CKCONV_OPERATORS(CASE)                                                                 \
  CASE(neg, 1, a) CASE(abs, 2, a) CASE(sqrt, 3, a) CASE(reciprocal, 4, a) CASE(exp, 5, a)      \
  CASE(log, 6, a) CASE(erf, 7, a) CASE(tanh, 8, a) CASE(sigmoid, 9, a) CASE(softplus, 10, a)   \
  CASE(relu, 11, a) CASE(hard_swish, 12, a) CASE(gelu, 13, a) CASE(gelu_tanh, 14, a)           \
  CASE(add, 32, a, b) CASE(sub, 33, a, b) CASE(mul, 34, a, b) CASE(div, 35, a, b)              \
  CASE(min, 36, a, b) CASE(max, 37, a, b) CASE(prelu, 38, a, b) CASE(elu, 39, a, b)            \
  CASE(hard_sigmoid, 64, a, b, c)
#define CKCONV_STANDALONE_OPERATORS(CASE)                                                      \
  CASE(sin, 15, a) CASE(cos, 16, a) CASE(floor, 17, a) CASE(ceil, 18, a) CASE(round, 19, a)    \
  CASE(sign, 20, a) CASE(pow, 40, a, b) CASE(less, 41, a, b) CASE(less_equal, 42, a, b)        \
  CASE(equal, 43, a, b) CASE(not_equal, 44, a, b) CASE(where, 65, a, b, c)
// clang-format on

namespace ckconv::op {

__device__ inline float silu(float x) { return x * sigmoid(x); }

}  // namespace ckconv::op

namespace ckconv::primitives {

enum class Quantizing {
  quantize_fp8 = 45,
  quantize_fp8_fnuz = 46,
  quantize_uint8 = 66,
  quantize_int8 = 67,
  dequantize_uint8 = 68,
  dequantize_int8 = 69,
};

// accumulator = operator(accumulator, source, third), which is then kept in a slot too. The
// operator 0 gives its source.
struct Instruction {
  static constexpr int kOperands = 16, kNone = 63;

  uint32_t bits;

  __device__ int operator_number() const { return bits & 127; }
  __device__ bool swaps() const { return bits >> 7 & 1; }  // The source is the first argument.
  // The operands, then the slots. A number past those is the accumulator.
  __device__ int source() const { return bits >> 8 & 63; }
  __device__ int third() const { return bits >> 14 & 63; }  // A slot.
  __device__ int keep_in() const { return bits >> 20 & 63; }

  // The source and the third of such a step are the operands that are its scale and zero point.
  __device__ bool is_quantizing() const {
    return is(Quantizing::quantize_fp8) || is(Quantizing::quantize_fp8_fnuz) ||
           operator_number() >= int(Quantizing::quantize_uint8);
  }

  __device__ bool is(Quantizing step) const { return operator_number() == int(step); }
};

// Runs such a step. `address(number)` is that of an operand. With kDivides ties fall as in ONNX,
// and without it the scale's reciprocal serves.
template <bool kDivides, int kWidth>
__device__ Lanes<kWidth> run_quantizing(Instruction step, Lanes<kWidth> value,
                                        const auto& address) {
  // fp8 names its scale twice, so that neither load is in a branch.
  const float scale = load_uniform(address(step.source()));
  const float zero_point = load_uniform(address(step.third()));
  using enum Quantizing;
  if (step.is(dequantize_uint8) || step.is(dequantize_int8))
    return dequantized(value, scale, zero_point);
  const float inverse = 1 / scale;
#pragma unroll
  for (float& x : value.at) x = kDivides ? x / scale : x * inverse;
  const Type integer = step.is(quantize_uint8) ? Type::uint8 : Type::int8;
  const Type type = step.is(quantize_fp8)        ? Type::fp8
                    : step.is(quantize_fp8_fnuz) ? Type::fp8_fnuz
                                                 : integer;
  return quantized(value, zero_point, type);
}

struct NoQuantizing {};

template <int kLength, int kSlots, bool kStandalone>
struct Program {
  int length;
  alignas(8) Instruction code[kLength];

  // `operand(number)` loads one. The accumulator starts as `value`. Only the kernels of quantized
  // ops have code for `quantizing(instruction, accumulator)`.
  template <int kWidth, typename Load, typename Quantize = NoQuantizing>
  __device__ Lanes<kWidth> run(Lanes<kWidth> value, const Load& operand,
                               const Quantize& quantizing = {}) const {
    Lanes<kWidth> other{}, slots[kSlots] = {};
#pragma unroll 1
    for (int step = 0; step < length; ++step) {
      const Instruction next = code[step];
      if constexpr (!kIsSame<Quantize, NoQuantizing>) {
        if (next.is_quantizing()) {
          keep(next, value = quantizing(next, value), slots);
          continue;
        }
      }
      if (next.source() < Instruction::kOperands) {
        other = operand(next.source());
      } else if (next.source() != Instruction::kNone) {
        keep_branch();
        other = in_slot(next.source() - Instruction::kOperands, slots, value);
      }
      if (next.swaps()) {
        keep_branch();
        const Lanes<kWidth> first = other;
        other = value, value = first;
      }
      apply(next, value, other, slots);
      keep(next, value, slots);
    }
    return value;
  }

 private:
  // Keeps the compiler from turning a branch that is seldom taken into selects that always run.
  __device__ static void keep_branch() { asm volatile(""); }

  // It chooses between values. A choice between addresses would put the slots on the stack.
  template <int kWidth>
  __device__ static void take_if(bool takes, Lanes<kWidth>& to, Lanes<kWidth> from) {
#pragma unroll
    for (int i = 0; i < kWidth; ++i) to.at[i] = op::where(takes, from.at[i], to.at[i]);
  }

  template <int kWidth>
  __device__ static void keep(Instruction next, Lanes<kWidth> value,
                              Lanes<kWidth> (&slots)[kSlots]) {
    if (next.keep_in() == Instruction::kNone) return;
    keep_branch();
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) take_if(next.keep_in() == slot, slots[slot], value);
  }

  template <int kWidth>
  __device__ static Lanes<kWidth> in_slot(int number, const Lanes<kWidth> (&slots)[kSlots],
                                          Lanes<kWidth> otherwise) {
#pragma unroll
    for (int slot = 0; slot < kSlots; ++slot) take_if(number == slot, otherwise, slots[slot]);
    return otherwise;
  }

  template <int kWidth>
  __device__ static void apply(Instruction next, Lanes<kWidth>& value, const Lanes<kWidth>& other,
                               const Lanes<kWidth> (&slots)[kSlots]) {
#define CKCONV_CASE(name, number, ...)                                                \
  case number: {                                                                      \
    const auto third = number < 64 ? value : in_slot(next.third(), slots, value);     \
    _Pragma("unroll") for (int i = 0; i < kWidth; ++i) {                              \
      [[maybe_unused]] const float a = value.at[i], b = other.at[i], c = third.at[i]; \
      value.at[i] = op::name(__VA_ARGS__);                                            \
    }                                                                                 \
    return;                                                                           \
  }

    if (next.operator_number() == 0) return void(value = other);
    switch (next.operator_number()) {
      CKCONV_OPERATORS(CKCONV_CASE)
      CKCONV_CASE(silu, 31, a)
    }
    if constexpr (kStandalone) {
      switch (next.operator_number()) { CKCONV_STANDALONE_OPERATORS(CKCONV_CASE) }
    }
#undef CKCONV_CASE
  }
};

// The first takes nearly every model's expressions, and the last takes all.
using ShortProgram = Program<24, 2, false>;
using StandaloneProgram = Program<48, 4, true>;
using LongProgram = Program<100, 32, true>;

}  // namespace ckconv::primitives
