// The three transforms of minimal filtering along one axis, for N points.
//
// The points are 0 if N is even, then pairs +a and -a, and last infinity. A pair shares the even
// and the odd half of its sums, which halves the work.
#pragma once

#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

template <int N>
struct Points {
  static constexpr int kFirstPair = 1 - N % 2, kInfinity = N - 1;

  float powers[N][N] = {};
  // Row p is the polynomial that is 1 at p and 0 at the other finite points. That of infinity is 0
  // at all of them.
  float basis[N][N] = {};

  // Among short binary fractions, whose powers are exact, these amplify rounding errors least.
  static constexpr double point(int index) {
    constexpr double kPairs[][4] = {{0.375, 1.25}, {0.625, 1.5}, {0.25, 0.875, 1.75},
                                    {0.5, 1, 2},   {},           {0.375, 0.75, 1.25, 2.5}};
    static_assert(kPairs[N - 5][0] > 0);
    const int place = index - kFirstPair;
    return place < 0 ? 0 : kPairs[N - 5][place / 2] * (place % 2 ? -1 : 1);
  }

  constexpr Points() {
    for (int p = 0; p < N; ++p) {
      double terms[N] = {1}, divisor = 1, power = 1;
      for (int other = 0; other < kInfinity; ++other) {
        if (other == p) continue;
        for (int i = N - 1; i >= 0; --i)
          terms[i] = (i ? terms[i - 1] : 0) - terms[i] * point(other);
        if (p != kInfinity) divisor *= point(p) - point(other);
      }
      for (int i = 0; i < N; ++i) {
        basis[p][i] = float(terms[i] / divisor);
        powers[p][i] = float(power);
        if (p != kInfinity) power *= point(p);
      }
    }
  }
};

template <int N>
constexpr Points<N> kPoints;

// The sum of factors[i] * values[i] over every other i from `first` on. The factors are constants.
template <int Count>
CKCONV_INLINE Vec every_other(const float* factors, const Vec (&values)[Count], int first) {
  Vec sum{};
  bool started = false;
  // A factor of one goes first, as it needs no multiplication.
  CKCONV_UNROLL for (int i = first; i < Count; i += 2) {
    if (factors[i] != 1) continue;
    sum = started ? sum + values[i] : values[i];
    started = true;
  }
  CKCONV_UNROLL for (int i = first; i < Count; i += 2) {
    if (factors[i] == 0 || factors[i] == 1) continue;
    sum = started ? multiply_add(splat(factors[i]), values[i], sum) : factors[i] * values[i];
    started = true;
  }
  return sum;
}

// The inputs' side.
template <int N>
CKCONV_INLINE void project(const Vec (&from)[N], Vec (&to)[N]) {
  constexpr int kFirstPair = Points<N>::kFirstPair;
  if constexpr (kFirstPair) to[0] = every_other(kPoints<N>.basis[0], from, 0);
  CKCONV_UNROLL for (int p = kFirstPair; p < N - 1; p += 2) {
    const Vec even = every_other(kPoints<N>.basis[p], from, 0);
    const Vec odd = every_other(kPoints<N>.basis[p], from, 1);
    to[p] = even + odd;
    to[p + 1] = even - odd;
  }
  to[N - 1] = every_other(kPoints<N>.basis[N - 1], from, kFirstPair);
}

// The weights' side: the value of a polynomial at one point.
template <int N, int Terms>
CKCONV_INLINE Vec value_at(int p, const Vec (&terms)[Terms]) {
  constexpr int kFirstPair = Points<N>::kFirstPair;
  if (p < kFirstPair) return terms[0];
  if (p == N - 1) return terms[Terms - 1];
  // Both sums are the same for either point of a pair, which the compiler sees.
  const float* powers = kPoints<N>.powers[p];
  Vec even = terms[0], odd = terms[1];
  CKCONV_UNROLL for (int i = 2; i < Terms; ++i) {
    Vec& sum = i % 2 ? odd : even;
    sum = multiply_add(splat(powers[i / 2 * 2]), terms[i], sum);
  }
  return multiply_add(splat(powers[1]), odd, even);
}

// The outputs' side, which is the transpose of the weights'.
template <int N, int Outputs>
CKCONV_INLINE void combine(const Vec (&from)[N], Vec (&to)[Outputs]) {
  constexpr int kFirstPair = Points<N>::kFirstPair;
  if constexpr (kFirstPair) to[0] = from[0];
  to[Outputs - 1] = from[N - 1];
  CKCONV_UNROLL for (int p = kFirstPair; p < N - 1; p += 2) {
    const Vec halves[] = {from[p] + from[p + 1], from[p] - from[p + 1]};
    CKCONV_UNROLL for (int i = 0; i < Outputs; ++i) {
      const float power = kPoints<N>.powers[p][i];
      const Vec half = halves[i % 2];
      if (p == kFirstPair && i >= kFirstPair && i < Outputs - 1) {
        to[i] = power * half;
      } else {
        to[i] = power == 1 ? to[i] + half : multiply_add(splat(power), half, to[i]);
      }
    }
  }
}

}  // namespace
}  // namespace ckconv::cpu
