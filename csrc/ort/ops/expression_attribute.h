// Reads and checks the attribute `expression`.
#pragma once

#include "core/expression.h"
#include "ort/ops/attributes.h"

namespace ckconv::ort {

// Empty where the attribute is absent, which takes a single operand. `is_further` admits the
// op's own operators.
Expression read_expression(Attributes& attributes, size_t operands,
                           bool (*is_further)(Operator) = nullptr);

}  // namespace ckconv::ort
