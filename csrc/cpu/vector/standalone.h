// The operators that only CkElementwise takes, for every fp32 argument.
#pragma once

#include "cpu/vector/math.h"

namespace ckconv::cpu {
namespace {

// Wider than a register, so no function takes or returns one.
using Doubles = double __attribute__((vector_size(8 * kLanes)));

CKCONV_INLINE Vec one_where(Integers holds) { return Vec(Words(holds) & Words(splat(1))); }

CKCONV_INLINE bool holds_anywhere(Integers holds) {
  uint64_t pairs[kLanes / 2], any = 0;
  std::memcpy(pairs, &holds, sizeof pairs);
  CKCONV_UNROLL for (const uint64_t pair : pairs) any |= pair;
  return any;
}

// Ties go to the even number. From 2^23 on, every float is whole.
CKCONV_INLINE Vec round(Vec x) {
  const Vec size = magnitude(x);
  return size < 0x1p23f ? with_sign_of(x, size + 0x1p23f - 0x1p23f) : x;
}

CKCONV_INLINE Vec floor(Vec x) {
  const Vec nearest = round(x);
  return nearest - one_where(nearest > x);
}

CKCONV_INLINE Vec sign(Vec x) { return magnitude(x) > 0 ? with_sign_of(x, splat(1)) : x; }

// The sine, or a quarter turn later the cosine.
template <bool IsCosine>
CKCONV_INLINE Vec sinusoid(Vec x) {
  const Vec shifted = multiply_add(x, splat(0.636619772f), splat(kRounder));
  const Doubles whole = __builtin_convertvector(shifted - kRounder, Doubles) * 1.5707963267948966;
  const Vec r = __builtin_convertvector(__builtin_convertvector(x, Doubles) - whole, Vec);
  const Vec square = r * r;
  const Vec odd = r * polynomial(square, 1, -1 / 6.f, 1 / 120.f, -1 / 5040.f, 1 / 362880.f);
  const Vec even =
      polynomial(square, 1, -1 / 2.f, 1 / 24.f, -1 / 720.f, 1 / 40320.f, -1 / 3628800.f);
  const Words quarters = Words(shifted) + uint32_t(IsCosine);
  Vec y = Vec(Words((quarters & 1) != 0 ? even : odd) ^ (quarters & 2) << 30);
  // There fp32 no longer finds the nearest quarter turn.
  const Integers is_far = magnitude(x) > 0x1p20f;
  if (!holds_anywhere(is_far)) return y;
  CKCONV_ROLLED for (int lane = 0; lane < kLanes; ++lane) {
    if (is_far[lane]) y[lane] = IsCosine ? __builtin_cosf(x[lane]) : __builtin_sinf(x[lane]);
  }
  return y;
}

// Of a base that is not negative. In fp64, so that a result which fp32 holds comes out exactly.
CKCONV_INLINE Vec positive_power(Vec base, Vec exponent) {
  const auto [octaves, fraction] = split_logarithm(base);
  const Doubles near_one = __builtin_convertvector(fraction, Doubles);
  const Doubles s = (near_one - 1) / (near_one + 1), square = s * s;
  Doubles atanh = Doubles{} + 1. / 13;
  CKCONV_UNROLL for (int degree = 11; degree > 0; degree -= 2) atanh = atanh * square + 1. / degree;
  const Doubles log2 = s * atanh * 2.8853900817779268 + __builtin_convertvector(octaves, Doubles);
  const Doubles scaled = log2 * __builtin_convertvector(exponent, Doubles);

  Vec rough = __builtin_convertvector(scaled, Vec);
  rough = base == 0 ? exponent * -kInfinity : base < kInfinity ? rough : exponent * base;
  const Vec shifted = rough + kRounder;
  const Doubles r =
      (scaled - __builtin_convertvector(shifted - kRounder, Doubles)) * 0.6931471805599453;
  Doubles series = Doubles{} + 1. / 40320;
  constexpr double kFactorials[] = {5040, 720, 120, 24, 6, 2, 1, 1};
  CKCONV_UNROLL for (const double factorial : kFactorials) series = series * r + 1 / factorial;
  const Integers power = Integers(Words(shifted) - Words(splat(kRounder)));
  const Vec y = __builtin_convertvector(series, Vec) * two_to_the(power >> 1) *
                two_to_the(power - (power >> 1));
  return magnitude(rough) < 200 ? y : rough < 0 ? Vec{} : rough * kInfinity;
}

// As C's.
CKCONV_INLINE Vec pow(Vec base, Vec exponent) {
  const Vec size = magnitude(base), half = exponent * 0.5f;
  const Integers is_whole = round(exponent) == exponent, is_odd = is_whole & (round(half) != half);
  Vec y = size == 1 ? size : positive_power(size, exponent);
  y = is_odd ? with_sign_of(base, y) : y;
  y = (base < 0) & (size < kInfinity) & ~is_whole ? splat(__builtin_nanf("")) : y;
  return exponent == 0 ? splat(1) : y;
}

}  // namespace
}  // namespace ckconv::cpu
