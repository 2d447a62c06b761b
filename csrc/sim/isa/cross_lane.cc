// Instructions that move values between lanes, or between a lane and a scalar register.
#include <utility>

#include "sim/isa/families.h"
#include "sim/isa/lanes.h"

namespace ckconv::sim {
namespace {

void read_lane(Wave& wave, const Instruction& instruction) {
  const int lane =
      instruction.src[1] ? wave.uniform(instruction.src[1]) : std::countr_zero(wave.exec());
  wave.set_scalar(instruction.dst, wave.row(instruction.src[0].reg)[lane & (wave.lanes - 1)]);
}

void write_lane(Wave& wave, const Instruction& instruction) {
  const int lane = wave.uniform(instruction.src[1]) % wave.lanes;
  wave.row(instruction.dst.reg)[lane] = wave.uniform(instruction.src[0]);
}

// Swaps the first register's odd groups of `Distance` lanes with the second's even groups.
template <int Distance>
void swap_lanes(Wave& wave, const Instruction& instruction) {
  u32 *first = wave.row(instruction.dst.reg), *second = wave.row(instruction.src[0].reg);
  const u64 exec = wave.exec();
  for (int even = 0; even < wave.lanes; ++even) {
    const int odd = even + Distance;
    if (!(even & Distance) && has_lane(exec, even) && has_lane(exec, odd)) {
      std::swap(first[odd], second[even]);
    }
  }
}

void swap_halves(Wave& wave, const Instruction& instruction) {
  const Operand &first = instruction.dst, &second = instruction.src[0];
  for (int lane = 0; lane < wave.lanes; ++lane) {
    if (!has_lane(wave.exec(), lane)) continue;
    u32 &a = wave.row(first.reg)[lane], &b = wave.row(second.reg)[lane];
    const u32 difference = (a >> first.shift ^ b >> second.shift) & 0xffff;
    a ^= difference << first.shift;
    b ^= difference << second.shift;
  }
}

// Each lane chooses one of 16: in its own row or, if `Across` is 16, in the other row.
template <int Across>
void permute_in_rows(Wave& wave, const Instruction& instruction) {
  const Operand& chooser = instruction.src[1];
  const Dpp dpp = instruction.vector.dpp;
  const u64 choices = wave.uniform(chooser) | wave.uniform(instruction.src[2]) << 32;
  u32 result[kLanes];
  u64 written = wave.exec();
  for (int lane = 0; lane < wave.lanes; ++lane) {
    const u32 choice =
        chooser.place == Place::Vector ? wave.row(chooser.reg)[lane] : choices >> lane % 16 * 4;
    const int from = ((lane & ~15) ^ Across) | (choice & 15);
    const bool found = dpp.reads_inactive || has_lane(wave.exec(), from);
    result[lane] = found ? wave.row(instruction.src[0].reg)[from] : 0;
    if (!found && !dpp.zero_if_missing) written &= ~(u64{1} << lane);
  }
  write_row(wave.row(instruction.dst.reg), result, written);
}

bool decode_row_permute(Statement& statement, std::string_view name, Instruction& instruction) {
  if (!consume_prefix(name, "v_permlane")) return false;
  const bool across = consume_prefix(name, "x"), variable = name == "16_var_b32";
  if (!variable && name != "16_b32") return false;
  statement.expect_operands(variable ? 3 : 4);
  instruction.dst = statement.vector(0);
  instruction.src[0] = statement.vector(1);
  instruction.src[1] = variable ? statement.vector(2) : statement.uniform(2, Type::U32);
  if (!variable) instruction.src[2] = statement.uniform(3, Type::U32);
  // Here the bits of op_sel stand for those of DPP.
  const u32 control = statement.take_list("op_sel", 0);
  instruction.vector = {};
  instruction.vector.dpp.reads_inactive = control & 1;
  instruction.vector.dpp.zero_if_missing = control & 2;
  instruction.execute = across ? permute_in_rows<16> : permute_in_rows<0>;
  return true;
}

// Fills the destination's active lanes from `source_of(lane)`; an inactive source gives zero.
template <class F>
void gather_lanes(Wave& wave, const Instruction& instruction, F source_of) {
  const u32* data = wave.row(instruction.src[1].reg);
  u32 result[kLanes];
  for (int lane = 0; lane < wave.lanes; ++lane) {
    const int from = source_of(lane);
    result[lane] = has_lane(wave.exec(), from) ? data[from] : 0;
  }
  write_row(wave.row(instruction.dst.reg), result, wave.exec());
}

int addressed_lane(Wave& wave, const Instruction& instruction, int lane) {
  return (wave.row(instruction.src[0].reg)[lane] + instruction.memory.offset) / 4 % wave.lanes;
}

void permute_backward(Wave& wave, const Instruction& instruction) {
  gather_lanes(wave, instruction,
               [&](int lane) { return addressed_lane(wave, instruction, lane); });
}

void permute_forward(Wave& wave, const Instruction& instruction) {
  u32 result[kLanes] = {};
  for (int lane = 0; lane < wave.lanes; ++lane) {
    if (!has_lane(wave.exec(), lane)) continue;
    result[addressed_lane(wave, instruction, lane)] = wave.row(instruction.src[1].reg)[lane];
  }
  write_row(wave.row(instruction.dst.reg), result, wave.exec());
}

constexpr int kQuadSwizzle = 0x8000, kRotateSwizzle = 0xc000;

void swizzle(Wave& wave, const Instruction& instruction) {
  const int pattern = instruction.memory.offset;
  gather_lanes(wave, instruction, [=](int lane) {
    if (pattern & kQuadSwizzle) return (lane & ~3) | (pattern >> 2 * (lane & 3) & 3);
    return (lane & 32) | ((((lane & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
  });
}

}  // namespace

bool decode_cross_lane(Statement& statement, Instruction& instruction) {
  std::string_view name = statement.mnemonic;
  if (!consume_suffix(name, "_e32")) consume_suffix(name, "_e64");
  if (name == "v_readlane_b32" || name == "v_readfirstlane_b32") {
    instruction.dst = statement.scalar(0);
    instruction.src[0] = statement.vector(1);
    if (name == "v_readlane_b32") instruction.src[1] = statement.uniform(2, Type::U32);
    instruction.execute = read_lane;
  } else if (name == "v_writelane_b32") {
    instruction.dst = statement.vector(0);
    instruction.src[0] = statement.uniform(1, Type::U32);
    instruction.src[1] = statement.uniform(2, Type::U32);
    instruction.execute = write_lane;
  } else if (name == "v_swap_b32" || name == "v_permlane16_swap_b32" ||
             name == "v_permlane32_swap_b32") {
    instruction.dst = statement.vector(0);
    instruction.src[0] = statement.vector(1);
    instruction.execute = name == "v_swap_b32"              ? swap_lanes<0>
                          : name == "v_permlane16_swap_b32" ? swap_lanes<16>
                                                            : swap_lanes<32>;
  } else if (name == "v_swap_b16") {
    instruction.dst = statement.vector_result(0);
    instruction.src[0] = statement.vector_result(1);
    instruction.execute = swap_halves;
  } else if (name == "ds_bpermute_b32" || name == "ds_permute_b32") {
    instruction.dst = statement.vector(0);
    instruction.src[0] = statement.vector(1);
    instruction.src[1] = statement.vector(2);
    instruction.memory.offset = statement.take_number("offset", 0);
    instruction.execute = name == "ds_bpermute_b32" ? permute_backward : permute_forward;
  } else if (name == "ds_swizzle_b32") {
    instruction.dst = statement.vector(0);
    instruction.src[1] = statement.vector(1);
    // The encoding is simpler than the many spellings of the pattern.
    instruction.memory.offset = statement.first_word & 0xffff;
    if (instruction.memory.offset < kRotateSwizzle) statement.take("offset");
    instruction.execute = swizzle;
  } else {
    return decode_row_permute(statement, name, instruction);
  }
  return true;
}

}  // namespace ckconv::sim
