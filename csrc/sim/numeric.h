// Bit-level number formats. Everything is branch-free, so that loops over lanes vectorise.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace ckconv::sim {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;

// A NaN as fp64, as fp32, and in each half as fp16 and bf16.
constexpr u32 kPoison = 0x7ff57ff5;

constexpr u64 round_up(u64 value, u64 step) { return (value + step - 1) / step * step; }
constexpr u32 bits_of(float value) { return std::bit_cast<u32>(value); }
constexpr float float_of(u32 bits) { return std::bit_cast<float>(bits); }

template <class T>
T read_as(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
void write_as(void* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

// Reads the low 16 bits.
constexpr float from_half(u32 half) {
  const u32 magnitude = half & 0x7fff;
  const u32 normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
  const u32 subnormal = bits_of(static_cast<float>(static_cast<i32>(magnitude)) * 0x1p-24f);
  return float_of((magnitude < 0x400 ? subnormal : normal) | (half & 0x8000) << 16);
}

// Rounds to nearest, ties to even.
constexpr u32 to_half(float value) {
  const u32 magnitude = bits_of(value) & 0x7fffffff;
  const u32 normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
  // Beside 0.5, a float's last bit is worth 2^-24, as a subnormal half's is.
  const u32 subnormal = bits_of(float_of(magnitude) + 0.5f) - bits_of(0.5f);
  const u32 special = magnitude > 0x7f800000 ? 0x7e00 | (magnitude >> 13 & 0x3ff) : 0x7c00;
  const u32 finite = magnitude < bits_of(0x1p-14f) ? subnormal : normal;
  return (magnitude >= bits_of(0x1p16f) ? special : finite) | (bits_of(value) >> 16 & 0x8000);
}

// What a value that is too large for fp16 or an 8-bit float becomes. The mode bit FP16_OVFL makes
// it the largest number. An infinity stays, unless CDNA narrows it to 8 bits.
enum class Overflow : u8 { Infinite, SaturatesFinite, SaturatesAll };

constexpr u32 to_half_in_mode(float value, Overflow overflow) {
  const u32 half = to_half(value);
  const bool overflows = ((half & 0x7fff) == 0x7c00) & ((bits_of(value) << 1) < 0xff000000);
  return half - (overflows & (overflow != Overflow::Infinite));
}

// Reads the low 16 bits.
constexpr float from_bfloat(u32 bfloat) { return float_of(bfloat << 16); }

constexpr u32 to_bfloat(float value) {
  const u32 bits = bits_of(value);
  return (value != value ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

}  // namespace ckconv::sim
