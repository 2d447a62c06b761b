// Helpers for loops over a wave's lanes. A "row" is one dword of every lane.
#pragma once

#include <array>

#include "sim/isa/wave.h"

namespace ckconv::sim {

template <auto Function>
struct Variants;

template <class... Arguments, void (*Function)(Arguments...)>
struct Variants<Function> {
  [[gnu::flatten]] static void portable(Arguments... arguments) { Function(arguments...); }
#ifdef __x86_64__
  [[gnu::flatten, gnu::target("avx2,fma")]] static void avx2(Arguments... arguments) {
    Function(arguments...);
  }
#endif
};

// `Function`, compiled for this CPU's vectors. Clang's target_clones does not take templates.
template <auto Function>
auto vectorised() {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    return &Variants<Function>::avx2;
  }
#endif
  return &Variants<Function>::portable;
}

constexpr bool has_lane(u64 mask, int lane) { return mask >> lane & 1; }

inline constexpr auto kLaneBits = [] {
  std::array<u32, kLanes / 2> bits{};
  for (u32 i = 0; i < bits.size(); ++i) bits[i] = 1u << i;
  return bits;
}();

inline void fill_row(u32* row, u32 value, int lanes) {
  for (int lane = 0; lane < lanes; ++lane) row[lane] = value;
}

inline void write_row(u32* __restrict to, const u32* __restrict from, u64 mask) {
  for (; mask; mask >>= 32, to += 32, from += 32) {
    const u32 bits = static_cast<u32>(mask);
    if (bits == ~0u) {
#pragma GCC unroll 4
      for (int i = 0; i < 32; i += 8) std::memcpy(to + i, from + i, 8 * sizeof(u32));
      continue;
    }
    for (int i = 0; i < 32; ++i) {
      const u32 written = bits & kLaneBits[i] ? ~0u : 0;
      to[i] = (from[i] & written) | (to[i] & ~written);
    }
  }
}

inline void mask_to_row(u32* row, u64 mask, int lanes) {
  for (int half = 0; half < lanes; half += 32) {
    const u32 bits = static_cast<u32>(mask >> half);
    for (int i = 0; i < 32; ++i) row[half + i] = (bits & kLaneBits[i]) != 0;
  }
}

// The row holds zeros and ones.
inline u64 row_to_mask(const u32* row, int lanes) {
  u64 mask = 0;
  for (int half = 0; half < lanes; half += 32) {
    u32 bits = 0;
    for (int i = 0; i < 32; ++i) bits |= -row[half + i] & kLaneBits[i];
    mask |= u64{bits} << half;
  }
  return mask;
}

}  // namespace ckconv::sim
