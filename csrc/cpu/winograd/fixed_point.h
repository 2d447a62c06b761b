// Tells whole numbers, and small multiples of a power of two, whose direct sums are exact.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace ckconv::cpu {

// What the lowest set bit of a magnitude is worth. Infinite for zero, which every step divides.
inline float lowest_bit(float size) {
  const uint32_t bits = std::bit_cast<uint32_t>(size);
  // Masks in place of branches let callers' loops be vectorized.
  const uint32_t rest = bits & (bits - 1) & -uint32_t((bits & 0x7fffff) != 0);
  const uint32_t none = std::bit_cast<uint32_t>(INFINITY) & -uint32_t(bits == 0);
  return std::bit_cast<float>(std::bit_cast<uint32_t>(size - std::bit_cast<float>(rest)) | none);
}

// `step` is the least `lowest_bit` of some values, and `largest` their largest magnitude.
inline bool is_fixed_point(float step, float largest, float most_steps) {
  return step >= 1 || largest <= step * most_steps;
}

}  // namespace ckconv::cpu
