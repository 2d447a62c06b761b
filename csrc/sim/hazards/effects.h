// What an instruction means to the wait counters, read from its line of the listing.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sim/isa/instruction.h"
#include "sim/targets.h"

namespace ckconv::sim {

// The memory operations that a wave has in flight, by how they finish. One counter may cover
// several queues. RDNA's stores are in none: their counter guards neither registers nor LDS.
enum Queue : u8 {
  kVectorQueue,  // these two finish in order
  kLdsQueue,
  kScalarQueue,  // these finish in any order, so only a count of zero says anything
  kFlatVectorQueue,
  kFlatLdsQueue,
  kQueues,
  kNoQueue = kQueues,
};

// The checks number all registers in one row, with the scalar ones last.
constexpr u16 kFirstScalar = kVectorRegisters, kRegisters = kFirstScalar + kScalarRegisters;

class RegisterSet {
 public:
  void add(u16 reg) { words_[reg / 64] |= u64{1} << reg % 64; }
  void add(const RegisterSet& other) {
    for (size_t i = 0; i < words_.size(); ++i) words_[i] |= other.words_[i];
  }
  void remove(u16 reg) { words_[reg / 64] &= ~(u64{1} << reg % 64); }
  bool intersects(const RegisterSet& other) const {
    u64 shared = 0;
#pragma GCC unroll 10
    for (size_t i = 0; i < words_.size(); ++i) shared |= words_[i] & other.words_[i];
    return shared != 0;
  }

 private:
  std::array<u64, kRegisters / 64> words_{};
};

struct RegisterRange {
  enum Halves : u8 { kLow = 1, kHigh = 2, kBoth = 3 };

  u16 first = 0, end = 0;
  Halves halves = kBoth;

  bool overlaps(const RegisterRange& other) const {
    return first < other.end && other.first < end && (halves & other.halves);
  }
};

// As the listing spells it.
std::string register_name(u16 reg);

struct Effects {
  static constexpr u8 kNoWait = 0xff;

  // Plain instructions use no memory, wait for nothing and are no part of a barrier. So one test
  // serves for a whole run of them: `registers` are all that it names, from here to its end.
  RegisterSet registers;
  u32 run_length = 1;
  bool is_plain = true;
  bool signals_barrier = false, awaits_barrier = false;
  u8 joined_queues = 0;               // a bit for each
  Queue lds_queue = kNoQueue;         // where its access to LDS, if it may have one, is in flight
  Queue overwrites_after = kNoQueue;  // its result is sure to land after that queue's results
  // A wait leaves at most so many operations in each queue.
  std::array<u8, kQueues> left_in_flight{kNoWait, kNoWait, kNoWait, kNoWait, kNoWait};
  RegisterRange result;                 // written when the operation finishes
  std::vector<RegisterRange> operands;  // read or written at once
};

Effects effects_of(std::string_view text, Family family);
// Extends the run of each plain instruction over those that follow it in the listing.
void join_plain_runs(std::span<Effects> listing);

}  // namespace ckconv::sim
