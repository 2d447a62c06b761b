// The simulated GPUs. A device's number is its place in kTargets.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "sim/numeric.h"

namespace ckconv::sim {

// The width of a register row. A wave of 32 lanes uses the first half of each.
constexpr int kLanes = 64;
constexpr u32 kMaxWorkgroupSize = 1024;
constexpr u32 kSimds = 4;  // in a multiprocessor

// A family of instruction sets. RDNA 3.5 adds instructions to RDNA 3 and changes none.
enum class Family { Vega, Cdna, Rdna2, Rdna3, Rdna4 };

constexpr Family family_of(int major) {
  return std::array{Family::Cdna, Family::Rdna2, Family::Rdna3, Family::Rdna4}[major - 9];
}

constexpr u32 kMiB = 1 << 20;
constexpr u64 kGiB = u64{1} << 30;

// docs/internals/simulator-counts.md says which of these figures are AMD's.
struct L2Caches {
  u32 bytes;  // of each
  u32 count = 1;
  u32 line_bytes = 128;
  u32 ways = 16;
};

// Code for one of these runs on every GPU of a family.
struct GenericTarget {
  const char* arch;
  u32 elf_machine;
  std::string_view members;
};

inline constexpr GenericTarget kGenericTargets[] = {
    {"gfx9-generic", 0x51, "gfx90c"},
    {"gfx9-4-generic", 0x5f, "gfx942 gfx950"},
    {"gfx10-3-generic", 0x53, "gfx1030 gfx1031 gfx1032 gfx1033 gfx1034 gfx1035 gfx1036"},
    {"gfx11-generic", 0x54, "gfx1100 gfx1101 gfx1102 gfx1103 gfx1150 gfx1151 gfx1152 gfx1153"},
    {"gfx12-generic", 0x59, "gfx1200 gfx1201"},
};

struct Target {
  const char* arch;
  const char* product;
  u32 elf_machine;
  int major, minor;
  int multiprocessors;  // on RDNA, each is a pair of compute units
  u64 memory_bytes;
  L2Caches l2;
  u32 simd_registers;  // each as wide as a wave
  Family family = family_of(major);
  u32 wave_size = major == 9 ? 64 : 32;
  u32 lds_bytes = 64 << 10;
  u32 lds_read_banks = 32;
  u32 transaction_bytes = 128;  // a line of the first-level cache
  bool integrated = false;
  bool architected_scratch = major != 10;  // if not, a kernel reaches its stack through a buffer
  bool matrix_flushes_half = false;        // matrix instructions read subnormal fp16 as zero

  constexpr bool is_rdna() const { return family >= Family::Rdna2; }
  // Only with ECC does a load into half a register zero the other half.
  constexpr bool has_ecc() const { return family == Family::Cdna; }
  // Whether its 8-bit floats are the FNUZ kinds, and not OCP's.
  constexpr bool has_fnuz() const { return major == 9 && minor == 4; }
  // Whether an operand may be half of a register, such as v1.h.
  constexpr bool names_halves() const { return family >= Family::Rdna3; }
  // Whether v0 starts with all three of a thread's indices.
  constexpr bool packs_thread_indices() const {
    return family != Family::Vega && family != Family::Rdna2;
  }
  constexpr u32 multiprocessor_waves() const {
    return kSimds * (is_rdna() ? 16 : family == Family::Vega ? 10 : 8);
  }
  std::string arch_and_features() const {
    return std::string(arch) + (has_ecc() ? ":sramecc+" : "") + (is_rdna() ? "" : ":xnack-");
  }
};

constexpr Target apu(Target target) {
  target.integrated = true;
  return target;
}

inline constexpr std::array kTargets{
    Target{"gfx942",
           "AMD Instinct MI300X (simulated)",
           0x4c,
           9,
           4,
           304,
           192 * kGiB,
           {4 * kMiB, 8},
           512},
    Target{.arch = "gfx90a",
           .product = "AMD Instinct MI210 (simulated)",
           .elf_machine = 0x3f,
           .major = 9,
           .minor = 0,
           .multiprocessors = 104,
           .memory_bytes = 64 * kGiB,
           .l2 = {8 * kMiB},
           .simd_registers = 512,
           .transaction_bytes = 64,
           .architected_scratch = false,
           .matrix_flushes_half = true},
    Target{.arch = "gfx950",
           .product = "AMD Instinct MI355X (simulated)",
           .elf_machine = 0x4f,
           .major = 9,
           .minor = 5,
           .multiprocessors = 256,
           .memory_bytes = 288 * kGiB,
           .l2 = {4 * kMiB, 8},
           .simd_registers = 512,
           .lds_bytes = 160 << 10,
           .lds_read_banks = 64},
    Target{"gfx1100",
           "AMD Radeon RX 7900 XTX (simulated)",
           0x41,
           11,
           0,
           48,
           24 * kGiB,
           {6 * kMiB},
           1536},
    Target{"gfx1101",
           "AMD Radeon RX 7800 XT (simulated)",
           0x46,
           11,
           0,
           30,
           16 * kGiB,
           {4 * kMiB},
           1536},
    Target{
        "gfx1102", "AMD Radeon RX 7600 (simulated)", 0x47, 11, 0, 16, 8 * kGiB, {2 * kMiB}, 1024},
    apu({"gfx1103", "AMD Radeon 780M (simulated)", 0x44, 11, 0, 6, 16 * kGiB, {2 * kMiB}, 1024}),
    apu({"gfx1150", "AMD Radeon 890M (simulated)", 0x43, 11, 5, 8, 16 * kGiB, {2 * kMiB}, 1024}),
    apu({"gfx1151", "AMD Radeon 8060S (simulated)", 0x4a, 11, 5, 20, 64 * kGiB, {2 * kMiB}, 1536}),
    apu({"gfx1152", "AMD Radeon 860M (simulated)", 0x55, 11, 5, 4, 16 * kGiB, {kMiB}, 1024}),
    apu({"gfx1153", "AMD Radeon 820M (simulated)", 0x58, 11, 5, 1, 8 * kGiB, {kMiB}, 1024}),
    Target{"gfx1200",
           "AMD Radeon RX 9060 XT (simulated)",
           0x48,
           12,
           0,
           16,
           16 * kGiB,
           {4 * kMiB, 1, 256},
           1536},
    Target{"gfx1201",
           "AMD Radeon RX 9070 XT (simulated)",
           0x4e,
           12,
           0,
           32,
           16 * kGiB,
           {8 * kMiB, 1, 256},
           1536},
    Target{"gfx1030",
           "AMD Radeon RX 6900 XT (simulated)",
           0x36,
           10,
           3,
           40,
           16 * kGiB,
           {4 * kMiB},
           1024},
    Target{"gfx1031",
           "AMD Radeon RX 6700 XT (simulated)",
           0x37,
           10,
           3,
           20,
           12 * kGiB,
           {3 * kMiB},
           1024},
    Target{"gfx1032",
           "AMD Radeon RX 6600 XT (simulated)",
           0x38,
           10,
           3,
           16,
           8 * kGiB,
           {2 * kMiB},
           1024},
    apu({"gfx1033", "AMD Custom GPU 0405 (simulated)", 0x39, 10, 3, 4, 8 * kGiB, {kMiB}, 1024}),
    Target{"gfx1034", "AMD Radeon RX 6500 XT (simulated)", 0x3e, 10, 3, 8, 4 * kGiB, {kMiB}, 1024},
    apu({"gfx1035", "AMD Radeon 680M (simulated)", 0x3d, 10, 3, 6, 16 * kGiB, {2 * kMiB}, 1024}),
    apu({"gfx1036", "AMD Radeon 610M (simulated)", 0x45, 10, 3, 1, 8 * kGiB, {kMiB / 4}, 1024}),
    Target{.arch = "gfx90c",
           .product = "AMD Radeon Vega 8 (simulated)",
           .elf_machine = 0x32,
           .major = 9,
           .minor = 0,
           .multiprocessors = 8,
           .memory_bytes = 8 * kGiB,
           .l2 = {kMiB, 1, 64},
           .simd_registers = 256,
           .family = Family::Vega,
           .transaction_bytes = 64,
           .integrated = true,
           .architected_scratch = false},
};

}  // namespace ckconv::sim
