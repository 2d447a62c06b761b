// RDNA's matrix instructions: D = A * B + C, on 16x16 matrices.
//
// Each half of the wave has a lane for each row of A, and for each column of B, C and D.
//
//           element k of A and B                                  row i of C and D
//   RDNA 3  item k, in both halves of the wave                    item i / 2 of half i % 2
//   RDNA 4  item 4 * (k / 8) + k % 4 of half k / 4 % 2            item i % 8 of half i / 8
//           or, if it is a byte, item k % 8 of half k / 8
//
// Two 16-bit items share a register, except that RDNA 3 gives each of C and D one of its own.
#include <algorithm>
#include <limits>

#include "sim/isa/families.h"
#include "sim/isa/lanes.h"
#include "sim/isa/matrix_elements.h"
#include "sim/status.h"

namespace ckconv::sim {
namespace {

constexpr int kSize = 16;

struct Square {
  alignas(64) float rows[kSize][kSize];
};

// Where 16 values lie: in which of an operand's registers, from which lane, and from which bit.
struct Slice {
  int reg, lane, shift;
};

template <Family Layout>
constexpr Slice input_slice(int k, Element type) {
  if (bits_in(type) == 8) {
    if (Layout == Family::Rdna3) return {k / 4, 0, k % 4 * 8};
    return {k / 4 % 2, k / 8 * kSize, k % 4 * 8};
  }
  if (Layout == Family::Rdna3) return {k / 2, 0, k % 2 * 16};
  return {k / 8 * 2 + k / 2 % 2, k / 4 % 2 * kSize, k % 2 * 16};
}

template <Family Layout>
constexpr Slice sum_slice(int i, WmmaDetail detail) {
  if (Layout == Family::Rdna3) return {i / 2, i % 2 * kSize, detail.high_half * 16};
  if (bits_in(detail.sum) == 32) return {i % 8, i / 8 * kSize, 0};
  return {i % 8 / 2, i / 8 * kSize, i % 2 * 16};
}

// `clear` and `flip` act on the sign of the float.
void widen_slice(float* __restrict to, const u32* from, Element type, int shift, bool clear,
                 bool flip) {
  const u32 kept = ~(u32{clear} << 31), flipped = u32{flip} << 31;
  with_widening(type, [&](auto to_float) {
    for (int i = 0; i < kSize; ++i) {
      to[i] = float_of((bits_of(to_float(from[i] >> shift)) & kept) ^ flipped);
    }
  });
}

void narrow_slice(u32* __restrict to, const float* from, Element type, int shift) {
  if (type == Element::F32) return void(std::memcpy(to, from, kSize * sizeof(float)));
  for (int i = 0; i < kSize; ++i) {
    const u32 bits = type == Element::F16 ? to_half(from[i]) : to_bfloat(from[i]);
    to[i] = (to[i] & ~(0xffffu << shift)) | bits << shift;
  }
}

// The manual demands the copy, and does not say what is computed without it.
void require_equal_halves(Wave& wave, const Operand& operand, const char* matrix) {
  u32 differences = 0;
  for (int i = 0; i < operand.dwords; ++i) {
    const u32* row = wave.row(operand.reg + i);
    for (int lane = 0; lane < kSize; ++lane) differences |= row[lane] ^ row[kSize + lane];
  }
  if (!differences) return;
  throw Error(Status::LaunchFailure,
              std::string("lanes 16 to 31 of ") + matrix + " do not repeat lanes 0 to 15");
}

// Row k of the result is column k of A, or row k of B.
template <Family Layout>
void read_factor(Wave& wave, const Instruction& instruction, int index, Square& factor) {
  const Operand& operand = instruction.src[index];
  const WmmaDetail detail = instruction.wmma;
  if (Layout == Family::Rdna3) require_equal_halves(wave, operand, index ? "B" : "A");
  for (int k = 0; k < kSize; ++k) {
    const Slice slice = input_slice<Layout>(k, detail.factors[index]);
    const bool negate = has_lane(slice.shift ? detail.negate_high : detail.negate_low, index);
    widen_slice(factor.rows[k], wave.row(operand.reg + slice.reg) + slice.lane,
                detail.factors[index], slice.shift, false, negate);
  }
}

// For C, `neg_hi` asks for the magnitude.
template <Family Layout>
void read_addend(Wave& wave, const Instruction& instruction, Square& sums) {
  const Operand& operand = instruction.src[2];
  const WmmaDetail detail = instruction.wmma;
  const bool is_constant = operand.place != Place::Vector;
  u32 constants[kSize];
  if (is_constant) fill_row(constants, operand.constant, kSize);
  for (int i = 0; i < kSize; ++i) {
    const Slice slice = sum_slice<Layout>(i, detail);
    widen_slice(sums.rows[i],
                is_constant ? constants : wave.row(operand.reg + slice.reg) + slice.lane,
                detail.sum, is_constant ? 0 : slice.shift, has_lane(detail.negate_high, 2),
                has_lane(detail.negate_low, 2));
  }
}

// Four rows at a time, which stay in the host's registers.
void add_product(Square& sums, const Square& a, const Square& b) {
  typedef float Vector __attribute__((vector_size(32), may_alias));
  for (int first = 0; first < kSize; first += 4) {
    Vector* const strip = reinterpret_cast<Vector*>(sums.rows[first]);
    Vector totals[8];
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) totals[i] = strip[i];
    for (int k = 0; k < kSize; ++k) {
      const Vector* const row = reinterpret_cast<const Vector*>(b.rows[k]);
#pragma GCC unroll 8
      for (int i = 0; i < 8; ++i) totals[i] += a.rows[k][first + i / 2] * row[i % 2];
    }
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) strip[i] = totals[i];
  }
}

// D is written once all of C is read, as they may overlap.
template <Family Layout>
void add_to_integers(Wave& wave, const Instruction& instruction, const Square& products) {
  using Limits = std::numeric_limits<i32>;
  const Operand& addend = instruction.src[2];
  constexpr int kRegisters = kSize / 2;
  u32 sums[kRegisters][2 * kSize];
  for (int i = 0; i < kRegisters; ++i) {
    if (addend.place != Place::Vector) fill_row(sums[i], addend.constant, 2 * kSize);
    if (addend.place == Place::Vector) std::memcpy(sums[i], wave.row(addend.reg + i), sizeof *sums);
  }
  const bool clamp = instruction.wmma.clamp;
  for (int i = 0; i < kSize; ++i) {
    const Slice slice = sum_slice<Layout>(i, instruction.wmma);
    u32* __restrict const to = wave.row(instruction.dst.reg + slice.reg) + slice.lane;
    for (int j = 0; j < kSize; ++j) {
      const u32 before = sums[slice.reg][slice.lane + j];
      const i32 product = static_cast<i32>(products.rows[i][j]);
      const u32 after = before + product;
      const bool overflows = ((before ^ after) & (product ^ after)) >> 31;
      to[j] = (clamp & overflows) ? (product < 0 ? Limits::min() : Limits::max()) : after;
    }
  }
}

// EXEC has no effect on a matrix instruction.
template <Family Layout>
void multiply_squares(Wave& wave, const Instruction& instruction) {
  Square a, b, sums;
  read_factor<Layout>(wave, instruction, 0, a);
  read_factor<Layout>(wave, instruction, 1, b);
  if (instruction.wmma.sum == Element::I32) {
    add_product(sums = {}, a, b);
    add_to_integers<Layout>(wave, instruction, sums);
  } else {
    read_addend<Layout>(wave, instruction, sums);
    add_product(sums, a, b);
    for (int i = 0; i < kSize; ++i) {
      const Slice slice = sum_slice<Layout>(i, instruction.wmma);
      narrow_slice(wave.row(instruction.dst.reg + slice.reg) + slice.lane, sums.rows[i],
                   instruction.wmma.sum, slice.shift);
    }
  }
  ++wave.counters.matrix_instructions;
  wave.counters.matrix_operations += 2 * kSize * kSize * kSize;
}

// For integers, `neg_lo` says which factors are signed. Factors of 8-bit floats have no modifiers.
void take_modifiers(Statement& statement, WmmaDetail& detail) {
  if (detail.sum == Element::I32) {
    const u32 are_signed = statement.take_list("neg_lo", 0);
    if (are_signed > 3) throw Unsupported{"neg_lo on integer sums"};
    for (const int i : {0, 1}) detail.factors[i] = are_signed >> i & 1 ? Element::I8 : Element::U8;
    detail.clamp = statement.take_flag("clamp");
    return;
  }
  detail.negate_low = statement.take_list("neg_lo", 0);
  detail.negate_high = statement.take_list("neg_hi", 0);
  if (bits_in(detail.factors[0]) == 8 && (detail.negate_low | detail.negate_high) & 3) {
    throw Unsupported{"neg_lo or neg_hi on 8-bit floats"};
  }
  if (statement.target.family != Family::Rdna3 || detail.sum == Element::F32) return;
  const u32 halves = statement.take_list("op_sel", 0);
  if (halves & 3) throw Unsupported{"op_sel on A or B"};
  detail.high_half = halves != 0;
}

}  // namespace

bool decode_wmma(Statement& statement, Instruction& instruction) {
  struct Form {
    std::string_view name;
    Element sum;
    Type constant;
  };
  static constexpr Form kForms[] = {{"v_wmma_f32_16x16x16_", Element::F32, Type::F32},
                                    {"v_wmma_i32_16x16x16_", Element::I32, Type::I32},
                                    {"v_wmma_f16_16x16x16_", Element::F16, Type::F16},
                                    {"v_wmma_bf16_16x16x16_", Element::Bf16, Type::U16}};
  std::string_view name = statement.mnemonic;
  WmmaDetail detail{};
  if (!consume_factor_types(name, statement.target, detail.factors)) return false;
  const Form* form = std::ranges::find(kForms, name, &Form::name);
  if (form == std::end(kForms)) return false;
  detail.sum = form->sum;

  statement.expect_operands(4);
  instruction.dst = statement.vector(0);
  instruction.src[0] = statement.vector(1);
  instruction.src[1] = statement.vector(2);
  const bool addend_in_registers = statement.source(3, form->constant).place != Place::Constant;
  instruction.src[2] =
      addend_in_registers ? statement.vector(3) : statement.uniform(3, form->constant);

  const bool is_rdna3 = statement.target.family == Family::Rdna3;
  take_modifiers(statement, detail);
  instruction.wmma = detail;
  instruction.execute = is_rdna3 ? vectorised<multiply_squares<Family::Rdna3>>()
                                 : vectorised<multiply_squares<Family::Rdna4>>();
  return true;
}

}  // namespace ckconv::sim
