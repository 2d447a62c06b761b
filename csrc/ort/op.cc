#include "ort/op.h"

#include <algorithm>

#include "ort/checks.h"

namespace ckconv::ort {

std::unique_ptr<Op> OpType::read(Attributes& attributes) const {
  std::unique_ptr<Op> op = create(attributes);
  op->operands.insert(op->operands.begin(), inputs.begin(), inputs.end());
  return op;
}

const std::vector<OpType>& op_types() {
  // Never destroyed: a host's own statics may hold sessions past ours.
  static const auto* types = [] {
    auto* all = new std::vector<OpType>(conv_op_types());
    for (const OpType& type : other_op_types()) all->push_back(type);
    return all;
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
