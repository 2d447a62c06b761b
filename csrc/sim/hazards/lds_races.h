// Finds accesses to the same LDS that nothing orders.
//
// An access stays in the log until its wave has waited for it and then met the others at a barrier.
// So any two accesses in the log may happen in either order, if their waves differ.
#pragma once

#include <span>
#include <unordered_set>
#include <vector>

#include "sim/hazards/effects.h"
#include "sim/isa/access.h"

namespace ckconv::sim {

// One instruction of one wave.
struct LdsOrigin {
  const Instruction* instruction;
  u32 wave;
  Queue queue;
  u64 number;           // in that queue
  u64 finished_copies;  // its wave's finished vector operations, which loads to LDS are among

  bool is_copy() const { return queue == kVectorQueue; }
};

struct LdsRace {
  LdsOrigin earlier, later;
  AccessKind earlier_kind, later_kind;
  u32 address;
};

class LdsRaces {
 public:
  // `lds` must be readable for kMaxTransferBytes past its end.
  LdsRaces(std::span<const u8> lds, u32 waves) : lds_(lds), waves_(waves) {}

  // Comes after the access. Lanes that point outside LDS take no part.
  void record(const LdsOrigin& origin, AccessKind kind, const LanePointers& pointers, u32 bytes);
  // Throws the first LdsRace in the log, as `record` may too.
  // `is_published(origin)` says whether its wave had waited for it when it signalled the barrier.
  template <class F>
  void pass_barrier(F is_published) {
    check();
    std::erase_if(log_, [&](const Access& access) { return is_published(access.origin); });
  }

 private:
  static constexpr size_t kLongLog = 1024;

  struct Access {
    Access() {}  // Leaves the large arrays unwritten.

    LdsOrigin origin;
    AccessKind kind;
    bool is_news;  // the last replay would have lost something without it
    u32 bytes;
    LaneCount lanes;
    u32 addresses[kLanes];
    u8 written[kLanes][kMaxTransferBytes];
  };

  // What the log does to some bytes that every access covers either whole or not at all.
  struct Cell {
    u32 replay;                      // the cell is blank unless this is the current one
    u32 readers, writers, updaters;  // a bit for each wave
    u32 first_value;                 // where that is, in bytes from the log's start
    u32 last_copy : 31;              // its place in the log, plus one
    bool values_differ : 1;
  };

  void check();
  u64 pattern() const;
  void replay();
  void apply(Access& access, int lane, u32 offset, u32 cell_bytes, Cell& cell);
  [[noreturn]] void report(const Access& later, u32 address, u32 rivals) const;
  void shorten();

  std::span<const u8> lds_;
  u32 waves_;
  std::vector<Access> log_;
  size_t longest_log_ = kLongLog;
  std::vector<Cell> cells_;
  u32 replays_ = 0;
  bool needs_more_than_pattern_ = false;  // the last replay looked at values or counts
  std::unordered_set<u64> sound_patterns_;
};

}  // namespace ckconv::sim
