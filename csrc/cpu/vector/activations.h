// The activations that follow many convolutions, to about 1e-6 of the result. NaN gives NaN.
#pragma once

#include "cpu/vector/math.h"

namespace ckconv::cpu {
namespace {

CKCONV_INLINE Vec hard_sigmoid(Vec x, Vec alpha, Vec beta) {
  return clamp(multiply_add(x, alpha, beta), 0, 1);
}

CKCONV_INLINE Vec hard_swish(Vec x) { return x * hard_sigmoid(x, splat(1 / 6.f), splat(0.5f)); }

// Vectors that take each step together. One alone would wait for every result of its long chain.
struct Four {
  Vec parts[4];
};

template <class Function, class... Fours>
CKCONV_INLINE Four each_part(Function function, const Fours&... x) {
  return {{function(x.parts[0]...), function(x.parts[1]...), function(x.parts[2]...),
           function(x.parts[3]...)}};
}

template <class... Higher>
CKCONV_INLINE Four polynomial(const Four& x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return each_part([&](Vec) { return splat(constant); }, x);
  } else {
    return each_part([&](Vec sum, Vec v) { return multiply_add(sum, v, splat(constant)); },
                     polynomial(x, higher...), x);
  }
}

// 2^(x * factor) = power * fraction, for a product from -126 to 127.
struct PowerOfTwo {
  Four power;
  Four fraction;
};

CKCONV_INLINE PowerOfTwo power_of_two(const Four& x, float factor) {
  // Adding this rounds to an integer, and leaves it in the low bits as a biased exponent.
  const Vec rounder = splat(0x1.8p23f + 127), scale = splat(factor);
  const Four shifted = each_part([&](Vec v) { return multiply_add(v, scale, rounder); }, x);
  const Four rest =
      each_part([&](Vec v, Vec s) { return multiply_add(v, scale, rounder - s); }, x, shifted);
  // A minimax fit from -0.5 to 0.5.
  return {each_part([](Vec s) { return Vec(Words(s) << 23); }, shifted),
          polynomial(rest, 1, 0.693146978f, 0.240222421f, 0.0555073375f, 0.00967151286f,
                     0.00132647271f)};
}

CKCONV_INLINE Four sigmoid(const Four& x) {
  // Stops short of the subnormal numbers, which are slow.
  const auto [power, fraction] =
      power_of_two(each_part([](Vec v) { return clamp(v, -87, 87); }, x), -1.44269504f);
  return each_part(
      [](Vec v, Vec p, Vec f) {
        return (v < -87 ? Vec{} : splat(1)) / multiply_add(p, f, splat(1));
      },
      x, power, fraction);
}

CKCONV_INLINE Four silu(const Four& x) {
  return each_part([](Vec v, Vec gate) { return v * gate; }, x, sigmoid(x));
}

CKCONV_INLINE Four gelu(const Four& x) {
  constexpr float kEnd = kErfEnd * 1.41421356f;
  const Four distance = each_part([](Vec v) { return at_most(magnitude(v), splat(kEnd)); }, x);
  // The fit of `log_erfc`, rescaled to give the normal distribution's tail in base 2.
  const auto [power, fraction] = power_of_two(
      polynomial(distance, -1, -1.1511044f, -0.459207867f, -0.052533788f, 0.00718008489f,
                 -0.000271990752f, -0.000114728384f, 2.20492751e-05f, -1.27788732e-06f),
      1);
  return each_part(
      [](Vec v, Vec p, Vec f) {
        const Vec tail = v < -kEnd ? Vec{} : p * f;
        return v * (v < 0 ? tail : 1 - tail);
      },
      x, power, fraction);
}

// (1 + tanh(u)) / 2 is sigmoid(2 u).
CKCONV_INLINE Four gelu_tanh(const Four& x) {
  const Four twice_u =
      each_part([](Vec v) { return 1.59576912f * v * polynomial(v * v, 1, 0.044715f); }, x);
  return each_part([](Vec v, Vec gate) { return v * gate; }, x, sigmoid(twice_u));
}

}  // namespace
}  // namespace ckconv::cpu
