#include "ort/ops/op.h"

#include <algorithm>

#include "ort/ops/checks.h"

namespace ckconv::ort {

std::unique_ptr<Op> OpType::read(Attributes& node) const {
  node.refuse_later_version();
  std::unique_ptr<Op> op = create(node);
  op->operands.insert(op->operands.begin(), inputs.begin(), inputs.end());
  op->outputs = outputs;
  for (std::vector<Operand>* operands : {&op->operands, &op->outputs}) {
    for (Operand& operand : *operands) {
      if (operand.type_attribute.empty()) continue;
      operand.element_type = static_cast<int>(node.dtype(operand.type_attribute.data()));
    }
  }
  return op;
}

const std::map<std::string, OpName, std::less<>>& op_names() {
  // Never destroyed: a host's own statics may hold sessions past ours.
  static const auto* names = [] {
    auto* named = new std::map<std::string, OpName, std::less<>>;
    for (const OpType& row : op_types()) {
      const auto* type = new OpType(row);
      named->emplace(row.name, OpName{*type, 0});
      for (int alias = 1; alias <= row.aliases; ++alias) {
        named->emplace(std::string(row.name) + '_' + std::to_string(alias), OpName{*type, alias});
      }
    }
    return named;
  }();
  return *names;
}

int64_t element_count(std::span<const int64_t> sizes) {
  constexpr int64_t kMostElements = int64_t{1} << 48;
  if (std::ranges::find(sizes, kUnknown) != sizes.end()) return kUnknown;
  // Zeros are left out of the test: an empty batch does not excuse a huge image.
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > kMostElements) {
      refuse_shape("a tensor", Shape(sizes.begin(), sizes.end()), "with more than 2^48 elements");
    }
  }
  return std::ranges::find(sizes, 0) != sizes.end() ? 0 : count;
}

}  // namespace ckconv::ort
