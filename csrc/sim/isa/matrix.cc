// Matrix instructions: D = A * B + C, on one or more square blocks that are spread over the lanes.
//
// With blocks of size S, element (i, k) of A and (k, i) of B in block b are item k % items of lane
// S * (blocks * (k / items) + b) + i. D comes in strips of four rows: a strip takes S lanes of four
// registers, and the strips of all blocks fill the lanes first and then the next four registers.
#include <charconv>

#include "sim/isa/families.h"
#include "sim/isa/lanes.h"
#include "sim/isa/matrix_elements.h"

namespace ckconv::sim {
namespace {

constexpr int kMaxItems = 32, kMaxSums = 32, kStripRows = 4;

// Gives a row of floats for each item.
void widen(Wave& wave, const Operand& operand, Element type, float* __restrict items) {
  const auto widen_with = [&](auto to_float) {
    for (int i = 0; i < operand.dwords; ++i) {
      const u32* row = wave.row(operand.reg + i);
      for (int shift = 0; shift < 32; shift += bits_in(type), items += kLanes) {
        for (int lane = 0; lane < kLanes; ++lane) items[lane] = to_float(row[lane] >> shift);
      }
    }
  };
  if (type == Element::F16 && wave.target->matrix_flushes_half) {
    return widen_with([](u32 half) { return from_half(half & 0x7c00 ? half : half & 0x8000); });
  }
  with_widening(type, widen_with);
}

// The `blgp` modifier: B's lanes are broadcast or rotated.
[[gnu::noinline]] void rearrange_b(float* items, MatrixDetail detail) {
  const int pattern = detail.b_pattern;
  for (int item = 0; item < detail.items; ++item, items += kLanes) {
    float before[kLanes];
    std::memcpy(before, items, sizeof before);
    for (int lane = 0; lane < kLanes; ++lane) {
      items[lane] = before[pattern <= 2   ? lane % 32 + 32 * (pattern - 1)
                           : pattern == 3 ? (lane + 16) % kLanes
                                          : lane % 16 + 16 * (pattern - 4)];
    }
  }
}

template <int Width>
struct FloatVector {
  typedef float type __attribute__((vector_size(Width * sizeof(float))));
};

// Adds to `Columns` columns of a strip. `a` and `b` start at its first row and column.
template <int Columns>
void accumulate(u32* strip, const float* a, const float* b, int items, int lane_step) {
  constexpr int kWidth = Columns < 8 ? Columns : 8, kVectors = Columns / kWidth;
  using Vector = typename FloatVector<kWidth>::type;
  Vector sums[kStripRows * kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kStripRows * kVectors; ++i) {
    std::memcpy(&sums[i], strip + i / kVectors * kLanes + i % kVectors * kWidth, sizeof(Vector));
  }
  for (int lane = 0; lane < kLanes; lane += lane_step) {
    for (int at = lane; at < items * kLanes; at += kLanes) {
#pragma GCC unroll 8
      for (int i = 0; i < kStripRows * kVectors; ++i) {
        Vector columns;
        std::memcpy(&columns, b + at + i % kVectors * kWidth, sizeof columns);
        sums[i] += a[at + i / kVectors] * columns;
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kStripRows * kVectors; ++i) {
    const Vector sum = sums[i];
    std::memcpy(strip + i / kVectors * kLanes + i % kVectors * kWidth, &sum, sizeof sum);
  }
}

// EXEC has no effect on a matrix instruction.
template <int Size>
void multiply_blocks(Wave& wave, const Instruction& instruction) {
  constexpr int kColumns = Size < 16 ? Size : 16;
  constexpr int kStripsAcross = kLanes / Size, kStripsInBlock = Size / kStripRows;
  const MatrixDetail detail = instruction.matrix;
  alignas(64) float a[kMaxItems * kLanes], b[kMaxItems * kLanes];
  widen(wave, instruction.src[0], detail.factors[0], a);
  widen(wave, instruction.src[1], detail.factors[1], b);
  if (detail.b_pattern) rearrange_b(b, detail);

  u32* result = wave.row(instruction.dst.reg);
  const Operand& addend = instruction.src[2];
  if (addend.place != Place::Vector) {
    for (int i = 0; i < instruction.dst.dwords; ++i)
      fill_row(result + i * kLanes, wave.uniform(addend), kLanes);
  } else if (addend.reg != instruction.dst.reg) {
    std::memmove(result, wave.row(addend.reg), instruction.dst.dwords * kLanes * sizeof(u32));
  }

  const bool of_integers = detail.factors[0] == Element::I8;
  const int sum_count = instruction.dst.dwords * kLanes;
  alignas(64) u32 products[kMaxSums * kLanes];
  if (of_integers) fill_row(products, bits_of(0), sum_count);
  u32* const floats = of_integers ? products : result;
  for (int strip = 0; strip < detail.blocks * kStripsInBlock; ++strip) {
    const int block = strip / kStripsInBlock, row = strip % kStripsInBlock * kStripRows;
    const int a_block =
        (block >> detail.broadcast_size << detail.broadcast_size) + detail.broadcast_block;
    u32* sums = floats + strip / kStripsAcross * kStripRows * kLanes + strip % kStripsAcross * Size;
    for (int column = 0; column < Size; column += kColumns) {
      accumulate<kColumns>(sums + column, a + a_block * Size + row, b + block * Size + column,
                           detail.items, detail.blocks * Size);
    }
  }
  if (of_integers) {
    for (int i = 0; i < sum_count; ++i) result[i] += static_cast<i32>(float_of(products[i]));
  }
  ++wave.counters.matrix_instructions;
  wave.counters.matrix_operations += 2 * Size * detail.items * kLanes;
}

int consume_number(std::string_view& text) {
  int value = 0;
  text.remove_prefix(std::from_chars(text.data(), text.data() + text.size(), value).ptr -
                     text.data());
  consume_prefix(text, "x");
  return value;
}

// An f8f6f4 instruction names its factors' types with the modifiers that otherwise move lanes.
Element take_format(Statement& statement, std::string_view modifier) {
  const i64 format = statement.take_number(modifier, 0);
  if (format > 1) throw Unsupported{"floats of 4 or 6 bits"};
  return format ? Element::Bf8 : Element::Fp8;
}

}  // namespace

// gfx942 spells v_mfma_f32_32x32x4_2b_bf16 what gfx90a spells v_mfma_f32_32x32x4bf16_1k.
bool decode_matrix(Statement& statement, Instruction& instruction) {
  std::string_view name = statement.mnemonic;
  if (!consume_prefix(name, "v_mfma_f32_") && !consume_prefix(name, "v_mfma_i32_")) return false;
  consume_suffix(name, "_1k");
  MatrixDetail detail{};
  if (consume_suffix(name, "f8f6f4")) {
    detail.factors[0] = take_format(statement, "cbsz");
    detail.factors[1] = take_format(statement, "blgp");
  } else if (!consume_factor_types(name, statement.target, detail.factors)) {
    return false;
  }
  const int size = consume_number(name), columns = consume_number(name),
            depth = consume_number(name);
  if (size != columns || (size != 4 && size != 16 && size != 32)) return false;

  statement.expect_operands(4);
  instruction.dst = statement.vector(0);
  instruction.src[0] = statement.vector(1);
  instruction.src[1] = statement.vector(2);
  const bool addend_in_registers = statement.source(3, Type::F32).place == Place::Vector;
  instruction.src[2] = addend_in_registers ? statement.vector(3) : statement.uniform(3, Type::F32);
  detail.blocks = instruction.dst.dwords * kLanes / (size * size);
  detail.items = instruction.src[0].dwords * 32 / bits_in(detail.factors[0]);
  if (detail.items > kMaxItems || detail.items * kLanes != detail.blocks * size * depth)
    return false;

  detail.broadcast_size = statement.take_number("cbsz", 0);
  detail.broadcast_block = statement.take_number("abid", 0);
  detail.b_pattern = statement.take_number("blgp", 0);
  if (1 << detail.broadcast_size > detail.blocks ||
      detail.broadcast_block >> detail.broadcast_size) {
    throw Unsupported{"cbsz or abid names a block that the instruction lacks"};
  }
  instruction.matrix = detail;
  instruction.execute = size == 4    ? vectorised<multiply_blocks<4>>()
                        : size == 16 ? vectorised<multiply_blocks<16>>()
                                     : vectorised<multiply_blocks<32>>();
  return true;
}

}  // namespace ckconv::sim
