#include "ort/ops/tensor_op.h"

#include <algorithm>
#include <numeric>

#include "ort/ops/checks.h"

namespace ckconv::ort {
namespace {

void check_declared(const std::string& name, const Shape& shape, const Shape& declared) {
  const auto agrees = [](int64_t size, int64_t fixed) {
    return size == fixed || size == kUnknown || fixed == kUnknown;
  };
  if (!std::ranges::equal(shape, declared, agrees)) {
    refuse_shape(name.c_str(), shape, "but the attributes call for [" + joined(declared) + "]");
  }
  check_limits(name.c_str(), shape);
}

}  // namespace

std::string operand_name(size_t index) { return 'x' + std::to_string(index); }

TensorOp::TensorOp(Attributes& attributes) { dtype = attributes.dtype("dtype"); }

void TensorOp::declare_shape(Attributes& attributes) { shapes_ = {attributes.integers("shape")}; }

std::pair<size_t, size_t> TensorOp::reduced_axes(Attributes& attributes) const {
  const Shape axes = attributes.integers("axes", attributes.length("axes", 1, rank()), rank() - 1);
  Shape rising(axes.size());
  std::iota(rising.begin(), rising.end(), axes[0]);
  attributes.expect("axes", rising);
  return {axes.front(), axes.back() + 1};
}

void TensorOp::declare_shapes(Attributes& attributes) {
  const size_t axes = attributes.integer("rank");
  const AttributeType& type = attributes.type_of("shapes");
  const size_t least_count = type.least_length, most_count = type.most_length / kMaxRank;
  const size_t length = attributes.length("shapes", least_count * axes, most_count * axes);
  if (length % axes != 0) {
    throw std::invalid_argument("the attribute shapes does not hold shapes of the rank " +
                                std::to_string(axes));
  }
  const Shape sizes = attributes.integers("shapes", length);
  for (auto first = sizes.begin(); first != sizes.end(); first += axes) {
    shapes_.emplace_back(first, first + axes);
  }
}

Plan TensorOp::plan(std::span<const Tensor> inputs) const {
  for (size_t index = 0; index < shapes_.size(); ++index) {
    check_declared(operands[index].name, inputs[index].shape, shapes_[index]);
  }
  Plan plan{output_shape(inputs), {}, further_output_shapes(inputs)};
  for (size_t index = 0; index < outputs.size(); ++index) {
    check_limits("the output", plan.output(index));
  }
  return plan;
}

Shape TensorOp::assumed_shape(size_t index) const {
  return index < shapes_.size() ? shapes_[index] : Shape{};
}

cpu::TensorView TensorOp::view(const Tensor& tensor) {
  return {static_cast<DType>(tensor.element_type), tensor.shape, tensor.data};
}

std::vector<cpu::TensorView> TensorOp::views(std::span<const Tensor> tensors) {
  std::vector<cpu::TensorView> all;
  all.reserve(tensors.size());
  for (const Tensor& tensor : tensors) all.push_back(view(tensor));
  return all;
}

}  // namespace ckconv::ort
