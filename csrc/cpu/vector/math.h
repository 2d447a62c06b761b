// Elementary functions, to about 1e-6 of the result. NaN gives NaN.
#pragma once

#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

constexpr float kInfinity = __builtin_inff();
constexpr uint32_t kSignBit = 0x80000000;
// Adding this rounds a small number to an integer, and leaves it in the low bits.
constexpr float kRounder = 0x1.8p23f;

CKCONV_INLINE Vec magnitude(Vec x) { return Vec(Words(x) & ~kSignBit); }

CKCONV_INLINE Vec with_sign_of(Vec x, Vec value) {
  return Vec(Words(magnitude(value)) | (Words(x) & kSignBit));
}

CKCONV_INLINE Vec clamp(Vec x, float low, float high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

// The coefficients start with the constant one.
template <class... Higher>
CKCONV_INLINE Vec polynomial(Vec x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return multiply_add(polynomial(x, higher...), x, splat(constant));
  }
}

// e^x = 2^power * (1 + rest)
struct Exponential {
  Integers power;
  Vec rest;
};

CKCONV_INLINE Exponential split_exponential(Vec x) {
  const Vec rounder = splat(kRounder);
  const Vec shifted = multiply_add(x, splat(1.44269504f), rounder), power = shifted - rounder;
  // The first part of ln 2 is short, so its product is exact.
  Vec r = multiply_add(power, splat(-0.693359375f), x);
  r = multiply_add(power, splat(2.12194440e-4f), r);
  return {Integers(Words(shifted) - Words(rounder)),
          r * polynomial(r, 1, 1 / 2.f, 1 / 6.f, 1 / 24.f, 1 / 120.f, 1 / 720.f)};
}

CKCONV_INLINE Vec two_to_the(Integers power) { return Vec((Words(power) + 127) << 23); }

CKCONV_INLINE Vec exp(Vec x) {
  const auto [power, rest] = split_exponential(clamp(x, -104, 89));
  // Two factors reach the subnormal numbers and infinity.
  return (rest + 1) * two_to_the(power >> 1) * two_to_the(power - (power >> 1));
}

// e^x - 1, for x from -87 to 88.
CKCONV_INLINE Vec expm1(Vec x) {
  const auto [power, rest] = split_exponential(x);
  const Vec scale = two_to_the(power);
  return multiply_add(rest, scale, scale - 1);
}

// ln(1 + x), for x from -0.5 to 1: the series of 2 atanh(s).
CKCONV_INLINE Vec log1p(Vec x) {
  const Vec s = x / (x + 2);
  return s * polynomial(s * s, 2, 2 / 3.f, 2 / 5.f, 2 / 7.f, 2 / 9.f, 2 / 11.f, 2 / 13.f);
}

// x = 2^power * fraction, with a fraction from 0.75 to 1.5.
struct Logarithm {
  Vec power;
  Vec fraction;
};

CKCONV_INLINE Logarithm split_logarithm(Vec x) {
  const auto subnormal = x < 0x1p-126f;
  const Words bits = Words(subnormal ? x * 0x1p23f : x);
  const Integers power = Integers(bits - Words(splat(0.75f))) >> 23;
  return {__builtin_convertvector(subnormal ? power - 23 : power, Vec),
          Vec(bits - (Words(power) << 23))};
}

CKCONV_INLINE Vec log(Vec x) {
  const auto [power, fraction] = split_logarithm(x);
  const Vec result = multiply_add(power, splat(0.693147181f), log1p(fraction - 1));
  const Vec special = x == 0 ? splat(-kInfinity) : splat(__builtin_nanf(""));
  return x == kInfinity ? x : x > 0 ? result : special;
}

CKCONV_INLINE Vec tanh(Vec x) {
  const Vec grown = expm1(2 * clamp(x, -10, 10));
  return grown / (grown + 2);
}

// From here on, erf is 1 in fp32.
constexpr float kErfEnd = 4;

// ln(1 - erf(x)), for x from 0 on: a least-squares fit, weighted for the relative error of erf.
CKCONV_INLINE Vec log_erfc(Vec x) {
  x = at_most(x, splat(kErfEnd));
  return -x * polynomial(x, 1.12837946f, 0.636597276f, 0.102993347f, -0.0199074224f, 0.0010664846f,
                         0.000636189245f, -0.000172911852f, 1.41722239e-05f);
}

CKCONV_INLINE Vec erf(Vec x) { return with_sign_of(x, expm1(log_erfc(magnitude(x)))); }

}  // namespace
}  // namespace ckconv::cpu
