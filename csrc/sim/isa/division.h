// The three instructions that compilers put around a reciprocal to divide with correct rounding.
#pragma once

#include <cmath>
#include <limits>

#include "sim/isa/vector_ops.h"

namespace ckconv::sim {

template <class T>
struct Division {
  using Limits = std::numeric_limits<T>;
  using Wider = std::conditional_t<sizeof(T) == 4, double, long double>;
  static constexpr int kScale = sizeof(T) == 4 ? 64 : 128;
  static constexpr int kLargestGap = sizeof(T) == 4 ? 96 : 768;
  static constexpr int kLeastGap = sizeof(T) == 4 ? -150 : -1075;
  static constexpr int kTinyExponent = sizeof(T) == 4 ? 23 : 53;

  static int biased_exponent(T value) {
    const auto bits = std::bit_cast<std::conditional_t<sizeof(T) == 4, u32, u64>>(value);
    return static_cast<int>(bits << 1 >> Limits::digits);
  }

  static bool is_subnormal(Wider value) { return std::abs(value) < Limits::min(); }

  // Moves `value`, which is one of the other two, away from the ends of the exponent's range.
  // The flag says that the quotient is scaled too.
  static Flagged<T> scale(T value, T denominator, T numerator) {
    if (numerator == 0 || denominator == 0) return {Limits::quiet_NaN(), false};
    const T up = std::ldexp(value, kScale), down = std::ldexp(value, -kScale);
    if (biased_exponent(numerator) - biased_exponent(denominator) >= kLargestGap) {
      return {value == denominator ? up : value, true};
    }
    if (is_subnormal(denominator)) return {up, false};
    const bool tiny_quotient = is_subnormal(Wider{numerator} / denominator);
    if (is_subnormal(Wider{1} / denominator)) {
      return {!tiny_quotient || value == denominator ? down : value, tiny_quotient};
    }
    if (tiny_quotient) return {value == numerator ? up : value, true};
    return {biased_exponent(numerator) <= kTinyExponent ? up : value, false};
  }

  static T fma_and_unscale(T a, T b, T quotient, bool scaled) {
    const T rounded = std::fma(a, b, quotient);
    if (!scaled) return rounded;
    const int exponent = std::abs(quotient) >= 2 ? kScale : -kScale;
    if (const T exact = std::ldexp(rounded, exponent); std::isnormal(exact)) return exact;
    // A subnormal result has fewer digits, so it must be rounded after it is scaled.
    return static_cast<T>(std::ldexp(std::fma(Wider{a}, Wider{b}, Wider{quotient}), exponent));
  }

  // Gives the quotient its sign, unless an operand is zero, infinite or NaN and so decides it.
  static T settle_specials(T quotient, T denominator, T numerator) {
    const auto is_special = [](T value) { return value == 0 || !std::isfinite(value); };
    const T direct = numerator / denominator;
    return is_special(numerator) || is_special(denominator) ? direct
                                                            : std::copysign(quotient, direct);
  }

  // The steps before this one leave a NaN where the quotient overflows.
  static T fix_up(T quotient, T denominator, T numerator) {
    if (!std::isfinite(quotient)) quotient = Limits::infinity();
    if (biased_exponent(numerator) - biased_exponent(denominator) < kLeastGap) quotient = 0;
    return settle_specials(quotient, denominator, numerator);
  }
};

}  // namespace ckconv::sim
