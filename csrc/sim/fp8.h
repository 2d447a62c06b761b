// The 8-bit floats: OCP's, and the FNUZ kinds, whose only NaN has the bits of a negative zero.
#pragma once

#include "sim/numeric.h"

namespace ckconv::sim {

// AMD's mnemonics call E4M3 "fp8", and E5M2 "bf8".
template <int MantissaBits, bool Fnuz>
struct Float8 {
  static constexpr u32 kBias = (1 << (6 - MantissaBits)) - 1 + Fnuz;
  static constexpr bool kHasInfinity = MantissaBits == 2 && !Fnuz;
  static constexpr u32 kLargest = Fnuz ? 0x7f : kHasInfinity ? 0x7b : 0x7e;
  static constexpr u32 kDropped = 23 - MantissaBits, kRebias = (127 - kBias) << 23;
  static constexpr float kLeastNormal = float_of(kRebias + (1 << 23));
  static constexpr float kLeast = kLeastNormal / (1 << MantissaBits);

  // Reads the low 8 bits.
  static constexpr float widen(u32 byte) {
    const u32 magnitude = byte & 0x7f;
    const u32 normal = (magnitude << kDropped) + kRebias;
    const u32 subnormal = bits_of(static_cast<float>(static_cast<i32>(magnitude)) * kLeast);
    const u32 finite = magnitude >> MantissaBits ? normal : subnormal;
    const u32 special = kHasInfinity && magnitude == kLargest + 1 ? 0x7f800000 : 0x7fc00000;
    const bool is_special = Fnuz ? (byte & 0xff) == 0x80 : magnitude > kLargest;
    return float_of((is_special ? special : finite) | (byte & 0x80) << 24);
  }

  // Rounds to nearest, ties to even. A format without infinities has NaN in their place.
  static constexpr u32 narrow(float value, Overflow overflow) {
    const u32 magnitude = bits_of(value) & 0x7fffffff, sign = bits_of(value) >> 24 & 0x80;
    const u32 half_less_one = (1 << (kDropped - 1)) - 1;
    const u32 normal =
        (magnitude - kRebias + half_less_one + (magnitude >> kDropped & 1)) >> kDropped;
    // Beside this, a float's last bit is worth as much as a subnormal's.
    constexpr float kAnchor = kLeast * 0x1p23f;
    const u32 subnormal = bits_of(float_of(magnitude) + kAnchor) - bits_of(kAnchor);
    const u32 nearest = magnitude < bits_of(kLeastNormal) ? subnormal : normal;
    const u32 saturated_below =
        overflow == Overflow::Infinite ? 0 : 0x7f800000 + (overflow == Overflow::SaturatesAll);
    const bool saturates = (nearest > kLargest) & (magnitude < saturated_below);
    const u32 rounded = saturates ? kLargest : nearest;
    if (Fnuz) return rounded > kLargest ? 0x80 : rounded ? rounded | sign : 0;
    const u32 special = kHasInfinity && value == value ? kLargest + 1 : 0x7f;
    return (rounded > kLargest ? special : rounded) | sign;
  }
};

using Fp8 = Float8<3, false>;
using Bf8 = Float8<2, false>;
using Fp8Fnuz = Float8<3, true>;
using Bf8Fnuz = Float8<2, true>;

}  // namespace ckconv::sim
