#include "sim/isa/vector_execute.h"

#include "sim/isa/dpp.h"
#include "sim/isa/vector_ops.h"
#include "sim/status.h"

namespace ckconv::sim {
namespace {

template <class F>
void transform_row(u32* row, int lanes, F change) {
  for (int lane = 0; lane < lanes; ++lane) row[lane] = change(row[lane]);
}

// Selects the field, applies the sign modifiers, and widens 16-bit types.
void convert_source(u32* rows, int lanes, Operand operand) {
  const u32 above = 32 - operand.width - operand.shift, unused = 32 - operand.width;
  if (unused && operand.sign_extend) {
    transform_row(rows, lanes, [=](u32 x) { return static_cast<i32>(x << above) >> unused; });
  } else if (unused) {
    transform_row(rows, lanes, [=](u32 x) { return x << above >> unused; });
  }
  if (operand.absolute || operand.negate) {
    const bool is_pair = operand.type == Type::RawF16x2 || operand.type == Type::RawBf16x2;
    const u32 sign = is_pair ? 0x80008000 : is_16_bit(operand.type) ? 0x8000 : 0x80000000;
    const u32 clear = operand.absolute ? sign : 0, flip = operand.negate ? sign : 0;
    transform_row(rows + is_64_bit(operand.type) * kLanes, lanes,
                  [=](u32 x) { return (x & ~clear) ^ flip; });
  }
  if (operand.flushes)
    transform_row(rows, lanes, [](u32 x) { return x & 0x7c00 ? x : x & 0x8000; });
  if (operand.type == Type::F16) {
    transform_row(rows, lanes, [](u32 x) { return bits_of(from_half(x)); });
  } else if (operand.type == Type::I16) {
    transform_row(rows, lanes, [](u32 x) { return static_cast<i16>(x); });
  } else if (is_16_bit(operand.type)) {
    transform_row(rows, lanes, [](u32 x) { return x & 0xffff; });
  }
}

// The operand's rows: the registers themselves where they can be used as they are.
const u32* read_source(Wave& wave, const Operand& operand, u32* spare) {
  const LaneCount lanes = wave.lanes;
  if (operand.place == Place::Vector) {
    if (!operand.converted) return wave.row(operand.reg);
    write_row(spare, wave.row(operand.reg), lanes.all());
    if (is_64_bit(operand.type)) write_row(spare + kLanes, wave.row(operand.reg + 1), lanes.all());
  } else if (const u64 value = wave.uniform(operand); operand.type == Type::Mask) {
    mask_to_row(spare, value, lanes);
  } else {
    fill_row(spare, static_cast<u32>(value), lanes);
    if (is_64_bit(operand.type)) fill_row(spare + kLanes, value >> 32, lanes);
  }
  if (operand.converted) convert_source(spare, lanes, operand);
  return spare;
}

template <class T>
void clamp_to_unit(u32* rows, int lanes) {
  for (int lane = 0; lane < lanes; ++lane) {
    const T value = lane_types::load<T>(rows, lane);
    lane_types::store<T>(rows, lane, value > 1 ? 1 : value > 0 ? value : 0);
  }
}

void narrow_result(u32* rows, const Wave& wave, const Instruction& instruction) {
  const int lanes = wave.lanes;
  const Type type = instruction.dst.type;
  if (instruction.vector.clamp)
    type == Type::F64 ? clamp_to_unit<double>(rows, lanes) : clamp_to_unit<float>(rows, lanes);
  if (const Overflow overflow = wave.overflow;
      type == Type::F16 && overflow != Overflow::Infinite) {
    transform_row(rows, lanes, [=](u32 x) { return to_half_in_mode(float_of(x), overflow); });
  } else if (type == Type::F16) {
    transform_row(rows, lanes, [](u32 x) { return to_half(float_of(x)); });
  } else if (is_16_bit(type)) {
    transform_row(rows, lanes, [](u32 x) { return x & 0xffff; });
  }
}

void place_in_field(u32* __restrict row, const u32* __restrict old, int lanes, Operand dst) {
  const u32 unused = 32 - dst.width, shift = dst.shift;
  if (dst.sign_extend) {
    transform_row(row, lanes,
                  [=](u32 x) { return static_cast<i32>(x << unused) >> unused << shift; });
    return;
  }
  const u32 field = ~0u >> unused << shift, kept = dst.keep_rest ? ~field : 0;
  for (int lane = 0; lane < lanes; ++lane) {
    row[lane] = (row[lane] << shift & field) | (old[lane] & kept);
  }
}

struct Workspace {
  alignas(64) u32 sources[kMaxSources][2 * kLanes];
  alignas(64) u32 results[(kFlagRow + 1) * kLanes];
};

// Runs the instruction with M0 added to the registers that s_set_gpr_idx_on chose.
[[gnu::noinline]] void execute_indexed(Wave& wave, Instruction instruction) {
  Operand* operands[] = {&instruction.src[0], &instruction.src[1], &instruction.src[2],
                         &instruction.dst};
  const u32 mode = std::exchange(wave.indexed_operands, 0);
  for (int i = 0; i < 4; ++i) {
    if (!(mode >> i & 1) || operands[i]->place != Place::Vector) continue;
    operands[i]->reg += wave.sgprs[kM0] & 0xff;
    if (operands[i]->reg + operands[i]->dwords > kVectorRegisters) {
      throw Error(Status::IllegalAddress, "the register index is out of range");
    }
  }
  instruction.execute(wave, instruction);
  wave.indexed_operands = mode;
}

void execute_vector(Wave& wave, const Instruction& instruction) {
  if (wave.indexed_operands) return execute_indexed(wave, instruction);
  const VectorDetail& detail = instruction.vector;
  const Operand& dst = instruction.dst;
  const LaneCount lanes = wave.lanes;
  u64 written = wave.exec();
  Workspace space;
  LaneInputs inputs;
  inputs.immediate = detail.immediate;
  inputs.overflow = wave.overflow;
  inputs.lanes = lanes;
  int first = 0;
  if (detail.dpp.pattern != Dpp::None) {
    written = read_with_dpp(wave, instruction.src[0], detail.dpp, space.sources[0]);
    convert_source(space.sources[0], lanes, instruction.src[0]);
    inputs.rows[first++] = space.sources[0];
  }
  for (int i = first; i < detail.sources; ++i) {
    inputs.rows[i] = read_source(wave, instruction.src[i], space.sources[i]);
  }
  u32* results = space.results;
  detail.function(results, inputs);

  if (dst.type == Type::Mask) {
    const u64 mask = row_to_mask(results, lanes) & written;
    if (dst) wave.set_mask(dst.reg, mask);
    if (detail.writes_exec) wave.set_mask(kExec, mask);
    return;
  }
  if (dst.converted) {
    narrow_result(results, wave, instruction);
    if (dst.width < 32) place_in_field(results, wave.row(dst.reg), lanes, dst);
  }
  write_row(wave.row(dst.reg), results, written);
  if (dst.dwords == 2) write_row(wave.row(dst.reg + 1), results + kLanes, written);
  if (instruction.flag_dst) {
    wave.set_mask(instruction.flag_dst.reg,
                  row_to_mask(results + kFlagRow * kLanes, lanes) & written);
  }
}

void execute_packed(Wave& wave, const Instruction& instruction) {
  const LaneCount lanes = wave.lanes;
  Workspace space;
  u32 *low = space.results, *high = space.results + kLanes;
  for (int half = 0; half < 2; ++half) {
    LaneInputs inputs{};
    inputs.lanes = lanes;
    for (int i = 0; i < instruction.vector.sources; ++i) {
      inputs.rows[i] = read_source(wave, instruction.src[3 * half + i], space.sources[i]);
    }
    instruction.vector.function(half ? high : low, inputs);
    narrow_result(half ? high : low, wave, instruction);
  }
  if (instruction.dst.dwords == 2) {
    write_row(wave.row(instruction.dst.reg + 1), high, wave.exec());
  } else {
    for (int lane = 0; lane < lanes; ++lane) low[lane] |= high[lane] << 16;
  }
  write_row(wave.row(instruction.dst.reg), low, wave.exec());
}

// Both operations read before either writes.
void execute_dual(Wave& wave, const Instruction& instruction) {
  Workspace space;
  LaneInputs inputs{};
  inputs.lanes = wave.lanes;
  for (int op = 0; op < 2; ++op) {
    for (int i = 0; i < instruction.dual.sources[op]; ++i) {
      inputs.rows[i] = read_source(wave, instruction.src[3 * op + i], space.sources[i]);
    }
    instruction.dual.functions[op](space.results + op * kLanes, inputs);
  }
  write_row(wave.row(instruction.dst.reg), space.results, wave.exec());
  write_row(wave.row(instruction.second_dst.reg), space.results + kLanes, wave.exec());
}

void execute_uniform(Wave& wave, const Instruction& instruction) {
  Workspace space;
  LaneInputs inputs{};
  inputs.immediate = instruction.vector.immediate;
  inputs.lanes = wave.lanes;
  for (int i = 0; i < instruction.vector.sources; ++i) {
    inputs.rows[i] = read_source(wave, instruction.src[i], space.sources[i]);
  }
  instruction.vector.function(space.results, inputs);
  narrow_result(space.results, wave, instruction);
  if (instruction.dst.type == Type::Mask) wave.scc = space.results[0];
  if (instruction.dst) wave.set_scalar(instruction.dst, space.results[0]);
}

}  // namespace

Execute vector_executor() { return vectorised<execute_vector>(); }
Execute packed_executor() { return vectorised<execute_packed>(); }
Execute dual_executor() { return vectorised<execute_dual>(); }
Execute uniform_executor() { return vectorised<execute_uniform>(); }

}  // namespace ckconv::sim
