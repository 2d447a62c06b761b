// The elements of matrix instructions. All are multiplied as floats, which is exact for integers
// too: one instruction's products add up to less than 2^24.
#pragma once

#include "sim/fp8.h"
#include "sim/isa/statement.h"

namespace ckconv::sim {

constexpr int bits_in(Element type) {
  return type >= Element::I8 ? 8 : type >= Element::F16 ? 16 : 32;
}

// Calls `use` with the function that widens the element in the low bits of a dword.
template <class Use>
void with_widening(Element type, Use use) {
  switch (type) {
    case Element::Xf32:
      return use([](u32 bits) { return float_of(bits & ~0x1fffu); });
    case Element::F16:
      return use([](u32 bits) { return from_half(bits); });
    case Element::Bf16:
      return use([](u32 bits) { return from_bfloat(bits); });
    case Element::I8:
      return use([](u32 bits) { return static_cast<float>(static_cast<i32>(bits << 24) >> 24); });
    case Element::U8:
      return use([](u32 bits) { return static_cast<float>(static_cast<i32>(bits & 0xff)); });
    case Element::Fp8:
      return use([](u32 bits) { return Fp8::widen(bits); });
    case Element::Bf8:
      return use([](u32 bits) { return Bf8::widen(bits); });
    case Element::Fp8Fnuz:
      return use([](u32 bits) { return Fp8Fnuz::widen(bits); });
    case Element::Bf8Fnuz:
      return use([](u32 bits) { return Bf8Fnuz::widen(bits); });
    default:
      return use([](u32 bits) { return float_of(bits); });
  }
}

// Takes the types of A and B from the end of a mnemonic.
inline bool consume_factor_types(std::string_view& name, const Target& target,
                                 Element (&types)[2]) {
  using enum Element;
  const Element fp8 = target.has_fnuz() ? Fp8Fnuz : Fp8, bf8 = target.has_fnuz() ? Bf8Fnuz : Bf8;
  const struct {
    std::string_view suffix;
    Element a, b;
  } spellings[] = {{"xf32", Xf32, Xf32},  {"f32", F32, F32},     {"bf16", Bf16, Bf16},
                   {"f16", F16, F16},     {"i8", I8, I8},        {"iu8", U8, U8},
                   {"fp8_fp8", fp8, fp8}, {"fp8_bf8", fp8, bf8}, {"bf8_fp8", bf8, fp8},
                   {"bf8_bf8", bf8, bf8}};
  for (const auto& [suffix, a, b] : spellings) {
    if (!consume_suffix(name, suffix)) continue;
    types[0] = a;
    types[1] = b;
    return true;
  }
  return false;
}

}  // namespace ckconv::sim
