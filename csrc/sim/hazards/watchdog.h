// Tells a wave that never ends from one with much to do.
//
// Work on tensors keeps reaching new memory, and memory is finite. So the measure is how long a
// wave has run since one of its instructions reached bytes that were new to that instruction.
#pragma once

#include <algorithm>
#include <string>
#include <unordered_set>

#include "sim/isa/instruction.h"
#include "sim/status.h"

namespace ckconv::sim {

class Watchdog {
 public:
  // Few waves run so long, and the others pay for nothing but their count.
  bool is_watching() const { return executed_ > kWatchedFrom; }

  void note_access(const Instruction& instruction, u64 address) {
    const u64 line = address / kLineBytes;
    if (reached_.insert(line ^ reinterpret_cast<u64>(&instruction) << 42).second) {
      last_progress_ = executed_;
    }
  }

  void count(u64 instructions) { executed_ += instructions; }

  // A wave may go over old memory for as long as it has worked before.
  void check() const {
    if (executed_ - last_progress_ <= std::max(kPatience, last_progress_)) return;
    throw Error(Status::LaunchFailure, "the kernel never ends: the wave has looped for " +
                                           std::to_string(executed_ - last_progress_) +
                                           " instructions without reaching new memory");
  }

 private:
  static constexpr u64 kWatchedFrom = 1 << 20, kPatience = 1 << 24;
  static constexpr u64 kLineBytes = 64;

  u64 executed_ = 0;
  u64 last_progress_ = 0;
  std::unordered_set<u64> reached_;
};

}  // namespace ckconv::sim
