#include "sim/wave_start.h"

#include <algorithm>

#include "sim/isa/buffer_descriptor.h"

namespace ckconv::sim {
namespace {

// RDNA 4 has fixed places for these, among the trap handler's registers.
void set_architected_ids(Wave& wave, const KernelDescriptor& descriptor, const Dim3& workgroup,
                         u32 number) {
  const auto id = [&](int axis) {
    return descriptor.wants_workgroup_id(axis) ? workgroup[axis] : 0;
  };
  wave.sgprs[kFirstTrapRegister + 7] = (id(1) & 0xffff) | id(2) << 16;
  wave.sgprs[kFirstTrapRegister + 8] = number << 25;
  wave.sgprs[kFirstTrapRegister + 9] = workgroup[0];
}

// In the order of the AMDHSA ABI. Scratch addresses are relative to the wave, so its bases are
// zero.
void set_scalar_inputs(Wave& wave, const Dispatch& dispatch, const Dim3& workgroup, u32 number) {
  const KernelDescriptor& descriptor = dispatch.launch.kernel->descriptor;
  u32* next = wave.sgprs;
  const auto give_pair = [&](KernelDescriptor::Property property, u64 value) {
    if (!(descriptor.properties & property)) return;
    write_as(next, value);
    next += 2;
  };
  give_pair(KernelDescriptor::kScratchBuffer, u64{1} << 63);
  give_pair(KernelDescriptor::kScratchBuffer, u64{BufferDescriptor::kPerLane} << 32 | 0xffffffff);
  give_pair(KernelDescriptor::kDispatchPointer, dispatch.packet);
  give_pair(KernelDescriptor::kQueuePointer, 0);
  give_pair(KernelDescriptor::kArgumentPointer, dispatch.arguments.address);
  give_pair(KernelDescriptor::kDispatchId, 0);
  give_pair(KernelDescriptor::kFlatScratchInit, 0);
  if (descriptor.properties & KernelDescriptor::kScratchSize) *next++ = wave.scratch_bytes;
  u32* const system = wave.sgprs + descriptor.user_sgprs();
  for (u32 i = 0; i < descriptor.preloaded_dwords() && next < system; ++i) {
    const u64 offset = 4 * (descriptor.first_preloaded_dword() + i);
    *next++ = offset + 4 <= dispatch.arguments.size ? read_as<u32>(dispatch.arguments.data + offset)
                                                    : kPoison;
  }

  if (wave.target->family == Family::Rdna4) {
    return set_architected_ids(wave, descriptor, workgroup, number);
  }
  next = system;
  for (int axis = 0; axis < 3; ++axis) {
    if (descriptor.wants_workgroup_id(axis)) *next++ = workgroup[axis];
  }
  if (descriptor.wants_workgroup_info()) *next++ = u32{number == 0} << 31 | dispatch.launch.waves();
  if (descriptor.uses_scratch() && !wave.target->architected_scratch) *next = 0;
}

}  // namespace

void start_wave(Wave& wave, const Dispatch& dispatch, const Dim3& workgroup, u32 number) {
  const KernelDescriptor& descriptor = dispatch.launch.kernel->descriptor;
  const u32 registers = descriptor.vector_registers(*wave.target);
  const u32 vectors = wave.target->family == Family::Cdna
                          ? std::min(descriptor.first_accumulator(), registers)
                          : registers;
  const u32 accumulators = std::min<u32>(registers - vectors, kFirstAccumulator);
  std::fill_n(wave.row(0), vectors * kLanes, kPoison);
  std::fill_n(wave.row(kFirstAccumulator), accumulators * kLanes, kPoison);
  std::ranges::fill(wave.sgprs, kPoison);
  set_scalar_inputs(wave, dispatch, workgroup, number);

  const Dim3& block = dispatch.launch.block;
  const u32 wave_size = wave.target->wave_size, first = number * wave_size,
            lanes = std::min<u32>(wave_size, dispatch.launch.workgroup_size() - first);
  const u32 axes = std::min(descriptor.last_workitem_axis(), 2u) + 1;
  for (u32 lane = 0; lane < lanes; ++lane) {
    const u32 x = (first + lane) % block[0], yz = (first + lane) / block[0];
    const Dim3 thread{x, yz % block[1], yz / block[1]};
    for (u32 axis = 0; axis < axes; ++axis) {
      if (axis && wave.target->packs_thread_indices()) {
        wave.row(0)[lane] |= thread[axis] << 10 * axis;
      } else {
        wave.row(axis)[lane] = thread[axis];
      }
    }
  }
  wave.lanes = LaneCount(wave_size);
  wave.set_mask(kExec, ~0ull >> (kLanes - lanes));
  wave.scc = false;
  wave.set_overflow_mode(descriptor.saturates_overflow());
  wave.indexed_operands = 0;
  wave.state = Wave::State::Running;
  wave.next = dispatch.launch.kernel->entry;
}

}  // namespace ckconv::sim
