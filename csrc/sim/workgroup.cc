#include "sim/workgroup.h"

#include <algorithm>

#include "sim/status.h"

namespace ckconv::sim {
namespace {

// HIP's default, for a kernel whose compiler could not bound its stack.
constexpr u32 kDynamicStackBytes = 1024;

}  // namespace

Workgroup::Workgroup(const Launch& launch, const Memory& memory, const Region& arguments,
                     u64 packet)
    : launch_(launch), dispatch_{launch, arguments, packet} {
  const KernelDescriptor& descriptor = launch.kernel->descriptor;
  const u32 wave_size = launch.module->target.wave_size;
  const size_t count = launch.waves();
  const bool dynamic_stack = descriptor.properties & KernelDescriptor::kDynamicStack;
  const u64 scratch_bytes =
      round_up(descriptor.scratch_bytes, 4) + (dynamic_stack ? kDynamicStackBytes : 0);
  storage_ = std::make_unique_for_overwrite<Wave[]>(count);
  waves_ = {storage_.get(), count};
  lds_.resize(round_up(launch.lds_bytes(), 4) / 4);
  scratch_.resize(count * wave_size * scratch_bytes / 4);
  for (size_t i = 0; i < count; ++i) {
    Wave& wave = waves_[i];
    wave.program = &launch.module->program;
    wave.target = &launch.module->target;
    wave.memory = &memory;
    wave.lds = {reinterpret_cast<u8*>(lds_.data()), launch.lds_bytes()};
    wave.scratch = reinterpret_cast<u8*>(scratch_.data()) + i * wave_size * scratch_bytes;
    wave.scratch_bytes = scratch_bytes;
  }
}

void Workgroup::advance(Wave& wave) const {
  const Instruction* instruction = nullptr;
  u64 executed = 0;
  try {
    for (; wave.state == Wave::State::Running; ++executed) {
      instruction = wave.next++;
      instruction->execute(wave, *instruction);
    }
  } catch (const Error& error) {
    throw Error(error.status, "kernel " + launch_.kernel->name + ", workgroup (" +
                                  std::to_string(id_[0]) + ", " + std::to_string(id_[1]) + ", " +
                                  std::to_string(id_[2]) + "), wave " +
                                  std::to_string(&wave - waves_.data()) + ", " +
                                  wave.program->describe(*instruction) + ": " + error.what());
  }
  wave.counters.instructions += executed;
}

// Each wave runs as far as it can before the next starts, which exposes most missing barriers.
void Workgroup::run(u64 index) {
  const Dim3& grid = launch_.grid;
  id_ = {u32(index % grid[0]), u32(index / grid[0] % grid[1]), u32(index / grid[0] / grid[1])};
  std::ranges::fill(lds_, kPoison);
  std::ranges::fill(scratch_, kPoison);
  for (size_t i = 0; i < waves_.size(); ++i) start_wave(waves_[i], dispatch_, id_, i);

  const auto wake = [&](Wave::State waiting) {
    bool any = false;
    for (Wave& wave : waves_) {
      if (wave.state != waiting) continue;
      wave.state = Wave::State::Running;
      any = true;
    }
    return any;
  };
  do {
    for (Wave& wave : waves_) advance(wave);
  } while (wake(Wave::State::Sleeping) || wake(Wave::State::AtBarrier));
}

Counters Workgroup::counters() const {
  Counters total;
  for (const Wave& wave : waves_) total += wave.counters;
  return total;
}

}  // namespace ckconv::sim
