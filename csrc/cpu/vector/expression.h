// One step of an expression over a block of floats, and a block's way in and out.
#pragma once

#include "cpu/vector/math.h"
#include "cpu/vector/move.h"
#include "cpu/vector_path.h"

namespace ckconv::cpu {
namespace {

// `function` takes as many arguments as its operator has.
template <class Function>
CKCONV_INLINE void map(const float* const* arguments, float* to, int64_t count, Function function) {
  const float *a = arguments[0], *b = arguments[1], *c = arguments[2];
  for_each_vector(count, [&](int64_t i, auto lanes) {
    if constexpr (requires { function(Vec{}); }) {
      store(to + i, function(load(a + i, lanes)), lanes);
    } else if constexpr (requires { function(Vec{}, Vec{}); }) {
      store(to + i, function(load(a + i, lanes), load(b + i, lanes)), lanes);
    } else {
      store(to + i, function(load(a + i, lanes), load(b + i, lanes), load(c + i, lanes)), lanes);
    }
  });
}

CKCONV_INLINE Vec hard_sigmoid(Vec x, Vec alpha, Vec beta) {
  return clamp(multiply_add(x, alpha, beta), 0, 1);
}

__attribute__((flatten)) void apply(Operator code, const float* const* arguments, float* to,
                                    int64_t count) {
  const auto each = [&](auto function) { map(arguments, to, count, function); };
  switch (code) {
    case Operator::neg:
      return each([](Vec x) { return -x; });
    case Operator::abs:
      return each([](Vec x) { return magnitude(x); });
    case Operator::sqrt:
      return each([](Vec x) { return square_root(x); });
    case Operator::reciprocal:
      return each([](Vec x) { return 1 / x; });
    case Operator::exp:
      return each([](Vec x) { return exp(x); });
    case Operator::log:
      return each([](Vec x) { return log(x); });
    case Operator::erf:
      return each([](Vec x) { return erf(x); });
    case Operator::tanh:
      return each([](Vec x) { return tanh(x); });
    case Operator::sigmoid:
      return each([](Vec x) { return sigmoid(x); });
    case Operator::softplus:
      return each([](Vec x) { return at_least(x, Vec{}) + log1p(exp(-magnitude(x))); });
    case Operator::relu:
      return each([](Vec x) { return at_least(x, Vec{}); });
    case Operator::hard_swish:
      return each([](Vec x) { return x * hard_sigmoid(x, splat(1 / 6.f), splat(0.5f)); });
    case Operator::gelu:
      return each([](Vec x) { return gelu(x); });
    case Operator::gelu_tanh:
      // (1 + tanh(u)) / 2 is sigmoid(2 u).
      return each(
          [](Vec x) { return x * sigmoid(1.59576912f * x * polynomial(x * x, 1, 0.044715f)); });
    case Operator::add:
      return each([](Vec a, Vec b) { return a + b; });
    case Operator::sub:
      return each([](Vec a, Vec b) { return a - b; });
    case Operator::mul:
      return each([](Vec a, Vec b) { return a * b; });
    case Operator::div:
      return each([](Vec a, Vec b) { return a / b; });
    case Operator::min:
      return each([](Vec a, Vec b) { return b != b ? b : at_most(a, b); });
    case Operator::max:
      return each([](Vec a, Vec b) { return b != b ? b : at_least(a, b); });
    case Operator::prelu:
      return each([](Vec x, Vec slope) { return x < 0 ? x * slope : x; });
    case Operator::elu:
      return each([](Vec x, Vec alpha) { return x < 0 ? alpha * expm1(clamp(x, -20, 0)) : x; });
    case Operator::hard_sigmoid:
      return each([](Vec x, Vec alpha, Vec beta) { return hard_sigmoid(x, alpha, beta); });
  }
}

CKCONV_INLINE int64_t row_start(const Rows& rows, int64_t row) {
  return rows.offsets ? rows.offsets[row] : row * rows.stride;
}

void read_block(const Source& from, int64_t rows, int64_t columns, float* to) {
  with_type(from.dtype, [&]<class T>(T) {
    // Whole vectors are stored; the next row overwrites what spills into it.
    for (int64_t row = 0; row < rows; ++row, to += columns) {
      const T* start = static_cast<const T*>(from.data) + row_start(from.rows, row);
      if (from.repeats_column) {
        const Vec value = permute(load(start, Part{1}), Words{});
        for (int64_t i = 0; i < columns; i += kLanes) store(to + i, value);
      } else {
        for_each_vector(columns,
                        [&](int64_t i, auto lanes) { store(to + i, load(start + i, lanes)); });
      }
    }
  });
}

void write_block(const float* from, int64_t rows, int64_t columns, const Target& to) {
  with_type(to.dtype, [&]<class T>(T) {
    for (int64_t row = 0; row < rows; ++row) {
      cast(from + row * columns, static_cast<T*>(to.data) + row_start(to.rows, row), columns);
    }
  });
}

}  // namespace
}  // namespace ckconv::cpu
