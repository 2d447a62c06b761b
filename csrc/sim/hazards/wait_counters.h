// The memory operations of one wave that it has not yet waited for.
//
// The simulator finishes every instruction at once. This keeps what hardware might still have in
// flight, so that a missing wait is a fault and not a matter of luck.
#pragma once

#include <array>

#include "sim/hazards/effects.h"
#include "sim/isa/program.h"

namespace ckconv::sim {

class WaitCounters {
 public:
  explicit WaitCounters(const Program& program) : program_(program) {}

  // Comes before the instruction runs. Throws if a load to one of its registers is in flight.
  // Returns how many instructions of the listing, from this one on, are now checked.
  u32 issue(const Instruction& instruction, const Effects& effects) {
    const bool is_suspect = loading_.intersects(effects.registers);
    if (is_suspect) check_registers(effects);
    if (!effects.is_plain) count(instruction, effects);
    return is_suspect ? 1 : effects.run_length;
  }

  // Each queue numbers its operations from 1, and has finished those up to some number.
  u64 issued(Queue queue) const { return queues_[queue].issued; }
  u64 finished(Queue queue) const { return queues_[queue].finished; }
  u64 finished_at_barrier(Queue queue) const { return queues_[queue].finished_at_barrier; }

 private:
  // No counter has more than six bits, and a wave stalls before one overflows.
  static constexpr u64 kMostInFlight = 64;

  struct Operation {
    const Instruction* instruction;
    RegisterRange result;
  };
  struct InFlight {
    u64 issued = 0, finished = 0, finished_at_barrier = 0;
    std::array<Operation, kMostInFlight> ring;
  };

  void check_registers(const Effects& effects) const;
  void count(const Instruction& instruction, const Effects& effects);
  void finish_all_but(InFlight& queue, u64 left);

  const Program& program_;
  bool has_signalled_ = false;
  RegisterSet loading_;
  std::array<u16, kRegisters> loads_to_{};
  std::array<InFlight, kQueues> queues_;
};

}  // namespace ckconv::sim
