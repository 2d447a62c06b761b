#include "sim/workgroup.h"

#include <algorithm>

#include "sim/isa/buffer_descriptor.h"
#include "sim/status.h"

namespace ckconv::sim {
namespace {

// HIP's default, for a kernel whose compiler could not bound its stack.
constexpr u32 kDynamicStackBytes = 1024;

}  // namespace

Workgroup::Workgroup(const Launch& launch, const Memory& memory, const Region& arguments,
                     u64 packet)
    : launch_(launch), arguments_(arguments), packet_(packet) {
  const KernelDescriptor& descriptor = launch.kernel->descriptor;
  const u32 wave_size = launch.module->target.wave_size;
  const size_t count = round_up(launch.workgroup_size(), wave_size) / wave_size;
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

// In the order of the AMDHSA ABI. Scratch addresses are relative to the wave, so its bases are
// zero.
void Workgroup::set_scalar_inputs(Wave& wave, u32 number) const {
  const KernelDescriptor& descriptor = launch_.kernel->descriptor;
  u32* next = wave.sgprs;
  const auto give_pair = [&](KernelDescriptor::Property property, u64 value) {
    if (!(descriptor.properties & property)) return;
    write_as(next, value);
    next += 2;
  };
  give_pair(KernelDescriptor::kScratchBuffer, u64{1} << 63);
  give_pair(KernelDescriptor::kScratchBuffer, u64{BufferDescriptor::kPerLane} << 32 | 0xffffffff);
  give_pair(KernelDescriptor::kDispatchPointer, packet_);
  give_pair(KernelDescriptor::kQueuePointer, 0);
  give_pair(KernelDescriptor::kArgumentPointer, arguments_.address);
  give_pair(KernelDescriptor::kDispatchId, 0);
  give_pair(KernelDescriptor::kFlatScratchInit, 0);
  if (descriptor.properties & KernelDescriptor::kScratchSize) *next++ = wave.scratch_bytes;
  u32* const system = wave.sgprs + descriptor.user_sgprs();
  for (u32 i = 0; i < descriptor.preloaded_dwords() && next < system; ++i) {
    const u64 offset = 4 * (descriptor.first_preloaded_dword() + i);
    *next++ = offset + 4 <= arguments_.size ? read_as<u32>(arguments_.data + offset) : kPoison;
  }

  next = system;
  for (int axis = 0; axis < 3; ++axis) {
    if (descriptor.wants_workgroup_id(axis)) *next++ = id_[axis];
  }
  if (descriptor.wants_workgroup_info()) *next++ = u32{number == 0} << 31 | waves_.size();
  if (descriptor.uses_scratch() && !wave.target->architected_scratch) *next = 0;
}

void Workgroup::start(Wave& wave, u32 number) const {
  const KernelDescriptor& descriptor = launch_.kernel->descriptor;
  const u32 vectors = std::min(descriptor.first_accumulator(), descriptor.vector_registers());
  const u32 accumulators =
      std::min<u32>(descriptor.vector_registers() - vectors, kFirstAccumulator);
  std::fill_n(wave.row(0), vectors * kLanes, kPoison);
  std::fill_n(wave.row(kFirstAccumulator), accumulators * kLanes, kPoison);
  std::ranges::fill(wave.sgprs, kPoison);
  set_scalar_inputs(wave, number);

  const Dim3& block = launch_.block;
  const u32 wave_size = wave.target->wave_size, first = number * wave_size,
            lanes = std::min<u32>(wave_size, launch_.workgroup_size() - first);
  const u32 id_mask = ~0u >> (22 - 10 * std::min(descriptor.last_workitem_axis(), 2u));
  for (u32 lane = 0; lane < lanes; ++lane) {
    const u32 x = (first + lane) % block[0], yz = (first + lane) / block[0];
    wave.row(0)[lane] = (x | yz % block[1] << 10 | yz / block[1] << 20) & id_mask;
  }
  wave.set_pair(kExec, kAllLanes >> (kLanes - lanes));
  wave.scc = false;
  wave.indexed_operands = 0;
  wave.state = Wave::State::Running;
  wave.next = launch_.kernel->entry;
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
  for (size_t i = 0; i < waves_.size(); ++i) start(waves_[i], i);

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
