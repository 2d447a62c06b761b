// Reads and checks the attribute `expression`.
#pragma once

#include "core/expression.h"
#include "ort/ops/attributes.h"

namespace ckconv::ort {

// Empty where the attribute is absent, which takes a single operand.
Expression read_expression(Attributes& attributes, size_t operands, bool may_reduce = false);

}  // namespace ckconv::ort
