// The state of one wavefront.
#pragma once

#include <span>

#include "sim/isa/instruction.h"
#include "sim/memory.h"
#include "sim/targets.h"

namespace ckconv::sim {

class Monitor;
class Program;

// The number of lanes in a wave. The compiler sees that it is a multiple of 32, so a vectorised
// loop over the lanes needs no scalar tail.
class LaneCount {
 public:
  LaneCount() = default;
  explicit LaneCount(int count) : halves_(count / 32) {}
  operator int() const { return 32 * halves_; }
  u64 all() const { return ~0ull >> (kLanes - 32 * halves_); }

 private:
  u8 halves_;
};

struct Counters {
  u64 instructions = 0, matrix_instructions = 0, bytes_loaded = 0, bytes_stored = 0;
  u64 matrix_operations = 0;  // multiplications and additions

  void operator+=(const Counters& other) {
    instructions += other.instructions;
    matrix_instructions += other.matrix_instructions;
    bytes_loaded += other.bytes_loaded;
    bytes_stored += other.bytes_stored;
    matrix_operations += other.matrix_operations;
  }
};

struct Wave {
  enum class State { Running, Sleeping, AtBarrier, Ended };

  alignas(64) u32 vgprs[kVectorRegisters * kLanes];
  u32 sgprs[kScalarRegisters];
  bool scc;
  Overflow overflow;
  LaneCount lanes;
  u32 indexed_operands;  // s_set_gpr_idx_on's mode: the operands that M0 is added to
  State state;
  const Instruction* next;
  Counters counters;

  const Program* program;
  const Target* target;
  const Memory* memory;
  Monitor* monitor;
  Region last_region;
  std::span<u8> lds;
  u8* scratch;  // one lane's bytes after another's
  u32 scratch_bytes;

  u32* row(u32 reg) { return vgprs + reg * kLanes; }
  u64 pair(u32 reg) const { return read_as<u64>(sgprs + reg); }
  void set_pair(u32 reg, u64 value) { write_as(sgprs + reg, value); }

  // A bit for each lane. With 32 lanes, the next register is free for other uses.
  u64 mask(u32 reg) const { return pair(reg) & lanes.all(); }
  void set_mask(u32 reg, u64 value) {
    sgprs[reg] = static_cast<u32>(value);
    if (lanes > 32) sgprs[reg + 1] = value >> 32;
  }
  u64 exec() const { return mask(kExec); }
  bool all_active() const { return exec() == lanes.all(); }

  void set_overflow_mode(bool saturates) {
    const Overflow saturating =
        target->is_rdna() ? Overflow::SaturatesFinite : Overflow::SaturatesAll;
    overflow = saturates ? saturating : Overflow::Infinite;
  }

  // The value of an operand that is the same in every lane.
  u64 uniform(const Operand& operand) const {
    if (operand.place != Place::Scalar) return operand.constant;
    return operand.dwords == 1 ? sgprs[operand.reg] : pair(operand.reg);
  }

  void set_scalar(const Operand& operand, u64 value) {
    sgprs[operand.reg] = static_cast<u32>(value);
    if (operand.dwords == 2) sgprs[operand.reg + 1] = value >> 32;
  }
};

}  // namespace ckconv::sim
