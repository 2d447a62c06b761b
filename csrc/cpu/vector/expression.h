// An expression over a tile in registers, and a block's way in and out.
#pragma once

#include "cpu/support/vector_path.h"
#include "cpu/vector/activations.h"
#include "cpu/vector/math.h"
#include "cpu/vector/move.h"
#include "cpu/vector/standalone.h"

namespace ckconv::cpu {
namespace {

CKCONV_INLINE int64_t row_start(const Rows& rows, int64_t row) {
  return rows.offsets ? rows.offsets[row] : row * rows.stride;
}

// The operators that take many instructions, for whole `Four`s. All tile shapes share this code.
__attribute__((noinline, flatten)) void apply_function(Operator code, Vec* values, int count) {
  const auto each = [&](auto function) {
    _Pragma("GCC unroll 1") for (int i = 0; i < count; ++i) values[i] = function(values[i]);
  };
  const auto in_fours = [&](auto function) {
    _Pragma("GCC unroll 1") for (Vec* at = values; at < values + count; at += 4) {
      const Four result = function(Four{{at[0], at[1], at[2], at[3]}});
      CKCONV_UNROLL for (int i = 0; i < 4; ++i) at[i] = result.parts[i];
    }
  };
  switch (code) {
    case Operator::exp:
      return each([](Vec x) { return exp(x); });
    case Operator::log:
      return each([](Vec x) { return log(x); });
    case Operator::erf:
      return each([](Vec x) { return erf(x); });
    case Operator::softplus:
      return each([](Vec x) { return at_least(x, Vec{}) + log1p(exp(-magnitude(x))); });
    case Operator::elu:  // Its negative side, less the factor.
      return each([](Vec x) { return expm1(clamp(x, -20, 0)); });
    case Operator::tanh:
      return each([](Vec x) { return tanh(x); });
    case Operator::sigmoid:
      return in_fours([](Four x) { return sigmoid(x); });
    case Operator::gelu:
      return in_fours([](Four x) { return gelu(x); });
    case Operator::gelu_tanh:
      return in_fours([](Four x) { return gelu_tanh(x); });
    default:
      __builtin_unreachable();
  }
}

// Sets each of `x`, which hold the first arguments, to its result.
__attribute__((noinline, flatten)) void apply_standalone(Operator code, Vec* x, const Vec* second,
                                                         const Vec* third, int count) {
  const auto each = [&](auto result) {
    CKCONV_ROLLED for (int i = 0; i < count; ++i) x[i] = result(i);
  };
  switch (code) {
    case Operator::sin:
      return each([&](int i) { return sinusoid<false>(x[i]); });
    case Operator::cos:
      return each([&](int i) { return sinusoid<true>(x[i]); });
    case Operator::floor:
      return each([&](int i) { return floor(x[i]); });
    case Operator::ceil:
      return each([&](int i) { return -floor(-x[i]); });
    case Operator::round:
      return each([&](int i) { return round(x[i]); });
    case Operator::sign:
      return each([&](int i) { return sign(x[i]); });
    case Operator::pow:
      return each([&](int i) { return pow(x[i], second[i]); });
    case Operator::less:
      return each([&](int i) { return one_where(x[i] < second[i]); });
    case Operator::less_equal:
      return each([&](int i) { return one_where(x[i] <= second[i]); });
    case Operator::equal:
      return each([&](int i) { return one_where(x[i] == second[i]); });
    case Operator::not_equal:
      return each([&](int i) { return one_where(x[i] != second[i]); });
    case Operator::where:
      return each([&](int i) { return x[i] != 0 ? second[i] : third[i]; });
    default:
      __builtin_unreachable();
  }
}

// A tile has rows as well as columns, so that a narrow matrix fills it too.
constexpr int kValueRows = 4, kValueVectors = 2;

// Where one value of an expression lies, for the rows of a tile.
struct Place {
  const float* rows[kValueRows];
  int64_t column_mask;  // Zero if it holds the current tile alone.
};

using ValueTile = Vec[kValueRows][kValueVectors];

template <int Vectors, class Lanes>
CKCONV_INLINE void evaluate_tile(const Evaluation& work, const Place* places, ValueTile* kept,
                                 float* const* y, int64_t column, Lanes lanes) {
  Vec values[kValueRows][Vectors];
  const auto each = [&](auto body) {
    // Even unrolled, a loop would keep `values` in memory.
    [&]<int... I>(std::integer_sequence<int, I...>) {
      (body(values[I / Vectors][I % Vectors], I / Vectors, I % Vectors), ...);
    }(std::make_integer_sequence<int, kValueRows * Vectors>{});
  };
  each([](Vec& x, int, int) { x = Vec{}; });
  for (int64_t step = 0; step < work.instruction_count; ++step) {
    const Instruction& instruction = work.instructions[step];
    const auto argument = [&](int index, int r, int v) {
      const Place& place = places[instruction.arguments[index]];
      return load(place.rows[r] + (column & place.column_mask) + v * kLanes, lanes);
    };
    const auto unary = [&](auto function) { each([&](Vec& x, int, int) { x = function(x); }); };
    const auto binary = [&](auto function) {
      each([&](Vec& x, int r, int v) { x = function(x, argument(1, r, v)); });
    };
    if (!instruction.continues) each([&](Vec& x, int r, int v) { x = argument(0, r, v); });
    switch (instruction.code) {
      case Operator::neg:
        unary([](Vec x) { return -x; });
        break;
      case Operator::abs:
        unary([](Vec x) { return magnitude(x); });
        break;
      case Operator::sqrt:
        unary([](Vec x) { return square_root(x); });
        break;
      case Operator::reciprocal:
        unary([](Vec x) { return 1 / x; });
        break;
      case Operator::relu:
        unary([](Vec x) { return at_least(x, Vec{}); });
        break;
      case Operator::hard_swish:
        unary([](Vec x) { return hard_swish(x); });
        break;
      case Operator::add:
        binary([](Vec a, Vec b) { return a + b; });
        break;
      case Operator::sub:
        binary([](Vec a, Vec b) { return a - b; });
        break;
      case Operator::mul:
        binary([](Vec a, Vec b) { return a * b; });
        break;
      case Operator::div:
        binary([](Vec a, Vec b) { return a / b; });
        break;
      case Operator::min:
        binary([](Vec a, Vec b) { return b != b ? b : at_most(a, b); });
        break;
      case Operator::max:
        binary([](Vec a, Vec b) { return b != b ? b : at_least(a, b); });
        break;
      case Operator::prelu:
        binary([](Vec x, Vec slope) { return x < 0 ? x * slope : x; });
        break;
      case Operator::hard_sigmoid:
        each([&](Vec& x, int r, int v) {
          x = hard_sigmoid(x, argument(1, r, v), argument(2, r, v));
        });
        break;
      default:
        Vec results[kValueRows * Vectors];
        each([&](Vec& x, int r, int v) { results[r * Vectors + v] = x; });
        if (is_standalone(instruction.code)) {
          Vec others[2][kValueRows * Vectors];
          for (int index = 1; index < int(arity(instruction.code)); ++index) {
            each([&](Vec&, int r, int v) {
              others[index - 1][r * Vectors + v] = argument(index, r, v);
            });
          }
          apply_standalone(instruction.code, results, others[0], others[1], kValueRows * Vectors);
        } else {
          apply_function(instruction.code, results, kValueRows * Vectors);
        }
        each([&](Vec& x, int r, int v) { x = results[r * Vectors + v]; });
        if (instruction.code != Operator::elu) break;
        each([&](Vec& tail, int r, int v) {
          const Vec x = argument(0, r, v);
          tail = x < 0 ? argument(1, r, v) * tail : x;
        });
    }
    if (instruction.is_kept) {
      each([&](Vec& x, int r, int v) { kept[work.operand_count + step][r][v] = x; });
    }
  }
  each([&](Vec& x, int r, int v) { store(y[r] + column + v * kLanes, x, lanes); });
}

// Takes the whole vectors of a tile's rows, and returns how many columns those are.
__attribute__((noinline, flatten)) int64_t activate(Activation activation, const float* const* x,
                                                    float* const* y, int64_t columns) {
  const float* const from[] = {x[0], x[1], x[2], x[3]};
  float* const to[] = {y[0], y[1], y[2], y[3]};
  const auto each = [&](auto function) {
    int64_t at = 0;
    for (; at + kLanes <= columns; at += kLanes) {
      const Four result = function(
          Four{{load(from[0] + at), load(from[1] + at), load(from[2] + at), load(from[3] + at)}});
      CKCONV_UNROLL for (int r = 0; r < 4; ++r) store(to[r] + at, result.parts[r]);
    }
    return at;
  };
  if (activation == Activation::silu) return each([](Four v) { return silu(v); });
  if (activation == Activation::gelu) return each([](Four v) { return gelu(v); });
  return each([](Four v) { return each_part([](Vec part) { return hard_swish(part); }, v); });
}

__attribute__((flatten)) void evaluate(const Evaluation& given) {
  const Evaluation work = given;
  Place places[kMaxValues];
  ValueTile kept[kMaxValues];
  for (int64_t value = 0; value < work.operand_count + work.instruction_count; ++value) {
    for (int r = 0; r < kValueRows; ++r) {
      places[value].rows[r] = reinterpret_cast<const float*>(kept[value][r]);
    }
    const bool is_local = value >= work.operand_count || work.operands[value].repeats_column;
    places[value].column_mask = is_local ? 0 : -1;
  }
  for (int64_t top = 0; top < work.rows; top += kValueRows) {
    // A ragged tile repeats its last row.
    const auto start = [&](const Rows& rows, int r) {
      return row_start(rows, smaller(top + r, work.rows - 1));
    };
    for (int64_t i = 0; i < work.operand_count; ++i) {
      const Source& operand = work.operands[i];
      if (top > 0 && !operand.rows.offsets && operand.rows.stride == 0) continue;
      CKCONV_UNROLL for (int r = 0; r < kValueRows; ++r) {
        const float* row = static_cast<const float*>(operand.data) + start(operand.rows, r);
        if (operand.repeats_column) {
          CKCONV_UNROLL for (Vec& vector : kept[i][r]) vector = splat(*row);
        } else {
          places[i].rows[r] = row;
        }
      }
    }
    float* y[kValueRows];
    CKCONV_UNROLL for (int r = 0; r < kValueRows; ++r) {
      y[r] = static_cast<float*>(work.y.data) + start(work.y.rows, r);
    }
    int64_t column = 0;
    if (work.activation != Activation::other && places[0].column_mask) {
      column = activate(work.activation, places[0].rows, y, work.columns);
    }
    for (; column + kValueVectors * kLanes <= work.columns; column += kValueVectors * kLanes) {
      evaluate_tile<kValueVectors>(work, places, kept, y, column, Whole{});
    }
    for (; column < work.columns; column += kLanes) {
      const Part lanes{int(smaller(kLanes, work.columns - column))};
      evaluate_tile<1>(work, places, kept, y, column, lanes);
    }
  }
}

void read_byte_block(const Source& from, int64_t rows, int64_t columns, float* to) {
  for (int64_t row = 0; row < rows; ++row, to += columns) {
    const uint8_t* start = static_cast<const uint8_t*>(from.data) + row_start(from.rows, row);
    if (from.repeats_column) {
      for (int64_t i = 0; i < columns; i += kLanes) store(to + i, splat(*start));
    } else {
      widen_bytes(start, to, columns);
    }
  }
}

void write_byte_block(const float* from, int64_t rows, int64_t columns, const Target& to) {
  for (int64_t row = 0; row < rows; ++row) {
    uint8_t* start = static_cast<uint8_t*>(to.data) + row_start(to.rows, row);
    narrow_to_bytes(to.dtype, from + row * columns, start, columns);
  }
}

void read_block(const Source& from, int64_t rows, int64_t columns, float* to) {
  if (size_of(from.dtype) == 1) return read_byte_block(from, rows, columns, to);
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
  if (size_of(to.dtype) == 1) return write_byte_block(from, rows, columns, to);
  with_type(to.dtype, [&]<class T>(T) {
    for (int64_t row = 0; row < rows; ++row) {
      cast(from + row * columns, static_cast<T*>(to.data) + row_start(to.rows, row), columns);
    }
  });
}

}  // namespace
}  // namespace ckconv::cpu
