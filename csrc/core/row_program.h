// An expression in which some steps reduce a row. The twin of ckconv_ort/ops/rows.py.
#pragma once

#include "core/expression.h"

namespace ckconv {

// The steps that only an op with rows takes. The values are stored in models.
inline constexpr Operator kRowSum{24}, kRowMean{25}, kRowMax{26}, kRowMin{27}, kRowProd{28};

constexpr bool is_reduction(Operator code) { return code >= kRowSum && code <= kRowProd; }

// Where a value changes: from row to row, and along a row.
enum Varies { kNowhere, kByRow, kAlongRow, kEverywhere };

struct RowProgram {
  RowProgram() = default;
  // The steps must be valid, and the first operand varies everywhere.
  RowProgram(std::vector<Varies> operands, Expression expression)
      : operand_count(operands.size()), steps(std::move(expression)), values(std::move(operands)) {
    for (const auto& [code, arguments] : steps) {
      int varies = kNowhere;
      for (size_t i = 0; i < arity(code); ++i) varies |= values[arguments[i]];
      values.push_back(is_reduction(code) ? kByRow : Varies(varies));
    }
  }

  size_t operand_count = 0;
  Expression steps;
  std::vector<Varies> values;
};

}  // namespace ckconv
