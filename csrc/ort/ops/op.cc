#include "ort/ops/op.h"

#include <algorithm>

#include "ort/ops/checks.h"

namespace ckconv::ort {

std::unique_ptr<Op> OpType::read(Attributes& attributes) const {
  // The runtime does not tell a custom op the version of its domain, so later nodes say their own.
  if (attributes.has("version")) {
    throw std::invalid_argument("it has version " +
                                std::to_string(attributes.integer("version", 2)) +
                                " of ai.ckconv, and this library reads 1");
  }
  std::unique_ptr<Op> op = create(attributes);
  op->operands.insert(op->operands.begin(), inputs.begin(), inputs.end());
  return op;
}

const std::map<std::string, OpName, std::less<>>& op_names() {
  // Never destroyed: a host's own statics may hold sessions past ours.
  static const auto* types = [] {
    auto* named = new std::map<std::string, OpName, std::less<>>;
    const auto add = [&](const std::vector<OpType>& table, bool splits_batch) {
      for (const OpType& row : table) {
        auto* type = new OpType(row);
        type->splits_batch = splits_batch;
        named->emplace(row.name, OpName{*type, 0});
        for (int alias = 1; alias <= row.aliases; ++alias) {
          named->emplace(std::string(row.name) + '_' + std::to_string(alias), OpName{*type, alias});
        }
      }
    };
    add(conv_op_types(), true);
    add(other_op_types(), true);
    add(arithmetic_op_types(), false);
    add(row_op_types(), false);
    add(moving_op_types(), false);
    return named;
  }();
  return *types;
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
