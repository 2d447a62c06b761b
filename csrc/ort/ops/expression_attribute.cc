#include "ort/ops/expression_attribute.h"

#include <stdexcept>

namespace ckconv::ort {
namespace {

std::optional<Operator> quantizer_of(DType dtype) {
  switch (dtype) {
    case DType::uint8:
      return Operator::quantize_uint8;
    case DType::int8:
      return Operator::quantize_int8;
    case DType::f8:
      return Operator::quantize_fp8;
    case DType::f8_fnuz:
      return Operator::quantize_fp8_fnuz;
    default:
      return std::nullopt;
  }
}

}  // namespace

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

void check_quantizing(const Expression& expression, const std::vector<bool>& is_scalar,
                      DType result) {
  for (const Step& step : expression) {
    for (size_t i = 1; is_quantizing(step.code) && i < arity(step.code); ++i) {
      if (step.arguments[i] >= is_scalar.size() || !is_scalar[step.arguments[i]]) {
        throw std::invalid_argument("a scale or a zero point is not an operand of one element");
      }
    }
  }
  const std::optional<Operator> last = quantizer_of(result);
  if (last && (expression.empty() || expression.back().code != last)) {
    throw std::invalid_argument("the expression does not end by quantizing to the result's type");
  }
}

}  // namespace ckconv::ort
