#include "sim/hazards/wait_counters.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "sim/status.h"

namespace ckconv::sim {

void WaitCounters::check_registers(const Effects& effects) const {
  for (int index = 0; index < kQueues; ++index) {
    const InFlight& queue = queues_[index];
    for (u64 number = queue.finished; number < queue.issued; ++number) {
      const Operation& load = queue.ring[number % kMostInFlight];
      const auto check = [&](const RegisterRange& range) {
        if (!range.overlaps(load.result)) return;
        throw Error(
            Status::LaunchFailure,
            "a wait is missing: " + register_name(std::max(range.first, load.result.first)) +
                " may still be loading from " + program_.describe(*load.instruction));
      };
      std::ranges::for_each(effects.operands, check);
      if (index != effects.overwrites_after) check(effects.result);
    }
  }
}

void WaitCounters::count(const Instruction& instruction, const Effects& effects) {
  const RegisterRange result = effects.result;
  for (u32 joined = effects.joined_queues; joined; joined &= joined - 1) {
    InFlight& queue = queues_[std::countr_zero(joined)];
    finish_all_but(queue, kMostInFlight - 1);
    queue.ring[queue.issued++ % kMostInFlight] = {&instruction, result};
    for (u16 reg = result.first; reg < result.end; ++reg) {
      ++loads_to_[reg];
      loading_.add(reg);
    }
  }
  if (effects.joined_queues) return;
  for (int index = 0; index < kQueues; ++index) {
    InFlight& queue = queues_[index];
    finish_all_but(queue, effects.left_in_flight[index]);
    if (effects.signals_barrier) queue.finished_at_barrier = queue.finished;
  }
  has_signalled_ |= effects.signals_barrier;
  if (effects.awaits_barrier && !std::exchange(has_signalled_, false)) {
    throw Error(Status::LaunchFailure,
                "the kernel never ends: the wave waits at a barrier that it has not signalled");
  }
}

inline void WaitCounters::finish_all_but(InFlight& queue, u64 left) {
  while (queue.issued - queue.finished > left) {
    const RegisterRange result = queue.ring[queue.finished++ % kMostInFlight].result;
    for (u16 reg = result.first; reg < result.end; ++reg) {
      if (--loads_to_[reg] == 0) loading_.remove(reg);
    }
  }
}

}  // namespace ckconv::sim
