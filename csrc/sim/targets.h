// The simulated GPUs. A device's number is its place in kTargets.
#pragma once

#include <array>

#include "sim/numeric.h"

namespace ckconv::sim {

// The width of a register row. A wave of 32 lanes uses the first half of each.
constexpr int kLanes = 64;
constexpr u32 kMaxWorkgroupSize = 1024;
constexpr char kTargetFeatures[] = ":sramecc+:xnack-";

// A family of instruction sets. RDNA 3.5 adds instructions to RDNA 3 and changes none.
enum class Family { Cdna, Rdna3, Rdna4 };

struct Target {
  const char* arch;
  const char* product;
  u32 elf_machine;
  int major, minor;
  int compute_units;
  u32 wave_size;
  u32 lds_bytes;
  u64 memory_bytes;
  bool architected_scratch;  // if not, a kernel reaches its stack through a buffer descriptor
  bool matrix_flushes_half;  // matrix instructions read subnormal fp16 as zero

  constexpr Family family() const {
    return major == 9 ? Family::Cdna : major == 11 ? Family::Rdna3 : Family::Rdna4;
  }
};

inline constexpr std::array<Target, 3> kTargets{{
    {"gfx942", "AMD Instinct MI300X (simulated)", 0x4c, 9, 4, 304, 64, 64 << 10, 192ull << 30, true,
     false},
    {"gfx90a", "AMD Instinct MI210 (simulated)", 0x3f, 9, 0, 104, 64, 64 << 10, 64ull << 30, false,
     true},
    {"gfx950", "AMD Instinct MI355X (simulated)", 0x4f, 9, 5, 256, 64, 160 << 10, 288ull << 30,
     true, false},
}};

}  // namespace ckconv::sim
