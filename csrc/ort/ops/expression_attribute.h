// Reads and checks the attribute `expression`.
#pragma once

#include "core/expression.h"
#include "ort/ops/attributes.h"

namespace ckconv::ort {

// Empty where the attribute is absent, which takes a single operand. `is_further` admits the
// op's own operators.
Expression read_expression(Attributes& attributes, size_t operands,
                           bool (*is_further)(Operator) = nullptr);

// Requires that each scale and zero point is an operand that `is_scalar`, and that a result in 8
// bits is quantized to its type by the last step.
void check_quantizing(const Expression&, const std::vector<bool>& is_scalar, DType result);

}  // namespace ckconv::ort
