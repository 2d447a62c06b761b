#include "ort/ops/expression_attribute.h"

#include <stdexcept>

namespace ckconv::ort {

Expression read_expression(Attributes& attributes, size_t operands, bool (*is_further)(Operator)) {
  constexpr size_t kFields = 4;
  if (operands == 1 && !attributes.has("expression")) return {};
  const size_t length = attributes.length("expression");
  if (length % kFields != 0) {
    throw std::invalid_argument("the attribute expression needs four integers for each step");
  }
  const std::vector<int64_t> fields = attributes.integers("expression", length);
  Expression expression(length / kFields);
  for (size_t index = 0; index < expression.size(); ++index) {
    const auto refuse = [&](const std::string& fault) {
      throw std::invalid_argument("step " + std::to_string(index) + " of the expression " + fault);
    };
    const int64_t* field = &fields[index * kFields];
    Step& step = expression[index];
    step.code = static_cast<Operator>(field[0]);
    if (!is_common(step.code) && !(is_further && is_further(step.code))) {
      refuse("has the unknown operator " + std::to_string(field[0]));
    }
    for (size_t i = 0; i < step.arguments.size(); ++i) {
      step.arguments[i] = field[1 + i];
      if (i >= arity(step.code) && step.arguments[i] != 0) refuse("has too many arguments");
      if (step.arguments[i] >= operands + index) refuse("reads a value that it lacks");
    }
  }
  return expression;
}

}  // namespace ckconv::ort
