// A loaded code object and its kernels.
#pragma once

#include <string>
#include <vector>

#include "sim/isa/program.h"
#include "sim/loader/disassembler.h"
#include "sim/loader/elf_file.h"
#include "sim/memory.h"

namespace ckconv::sim {

// The AMDHSA kernel descriptor, as it lies in the code object.
struct KernelDescriptor {
  u32 lds_bytes;
  u32 scratch_bytes;
  u32 argument_bytes;
  u32 reserved0;
  i64 entry_offset;
  u32 reserved1[5];
  u32 resources3, resources1, resources2;
  u16 properties;
  u16 preload;
  u32 reserved2;

  enum Property {
    kScratchBuffer = 1 << 0,
    kDispatchPointer = 1 << 1,
    kQueuePointer = 1 << 2,
    kArgumentPointer = 1 << 3,
    kDispatchId = 1 << 4,
    kFlatScratchInit = 1 << 5,
    kScratchSize = 1 << 6,
    kWave32 = 1 << 10,
    kDynamicStack = 1 << 11,
  };

  u32 vector_registers(const Target& target) const {
    return ((resources1 & 63) + 1) * (target.family == Family::Vega ? 4 : 8);
  }
  u32 first_accumulator() const { return ((resources3 & 63) + 1) * 4; }
  bool saturates_overflow() const { return resources1 >> 26 & 1; }
  u32 float_mode() const { return resources1 >> 12 & 0xff; }
  bool uses_scratch() const { return resources2 & 1; }
  u32 user_sgprs() const { return resources2 >> 1 & 31; }
  bool wants_workgroup_id(int axis) const { return resources2 >> (7 + axis) & 1; }
  bool wants_workgroup_info() const { return resources2 >> 10 & 1; }
  u32 last_workitem_axis() const { return resources2 >> 11 & 3; }
  u32 preloaded_dwords() const { return preload & 127; }
  u32 first_preloaded_dword() const { return preload >> 7; }
};
static_assert(sizeof(KernelDescriptor) == 64);

struct Argument {
  std::string kind;
  u64 offset, size;
};

struct Kernel {
  std::string name;
  KernelDescriptor descriptor;
  const Instruction* entry;
  std::vector<Argument> explicit_arguments, hidden_arguments;
  u64 argument_bytes;  // explicit and hidden
  u64 argument_alignment;
  u64 max_workgroup_size;
};

struct Module {
  Module(const ElfFile& file, const Target& device, Memory& memory, Disassembler& disassembler);

  const Target& target;
  ScopedAllocation image;
  Program program;
  std::vector<Kernel> kernels;
};

}  // namespace ckconv::sim
