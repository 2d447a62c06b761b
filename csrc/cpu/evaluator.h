// Runs an expression over a matrix, a step at a time on blocks that stay in the first-level cache.
#pragma once

#include <span>

#include "core/expression.h"
#include "cpu/vector_path.h"

namespace ckconv::cpu {

// A convolution's epilogue adds its bias, residual and two bounds, and a step for each.
inline constexpr size_t kMaxSources = kMaxOperands + 4;
inline constexpr size_t kMaxValues = kMaxSources + kMaxSteps + 4;

// May throw std::bad_alloc.
void evaluate(const VectorPath& path, const Expression& expression,
              std::span<const Source> operands, int64_t rows, int64_t columns, const Target& y);

}  // namespace ckconv::cpu
