// What the ops on tensors of any layout have in common.
#pragma once

#include <string>
#include <utility>

#include "cpu/tensor_kernels.h"
#include "ort/ops/op.h"

namespace ckconv::ort {

// "x0", "x1", ...
std::string operand_name(size_t index);

// An op whose attributes declare the shapes of its first inputs.
class TensorOp : public Op {
 public:
  Plan plan(std::span<const Tensor> inputs) const final;
  Shape assumed_shape(size_t index) const override;

 protected:
  explicit TensorOp(Attributes& attributes);

  // Read the attribute `shape`, or `rank` and `shapes`.
  void declare_shape(Attributes& attributes);
  void declare_shapes(Attributes& attributes);
  // The attribute `axes`, which are neighbours, as the first and one past the last.
  std::pair<size_t, size_t> reduced_axes(Attributes& attributes) const;

  // The declared inputs agree with their attributes, and may hold kUnknown.
  virtual Shape output_shape(std::span<const Tensor> inputs) const = 0;
  virtual std::vector<Shape> further_output_shapes(std::span<const Tensor>) const { return {}; }

  size_t rank() const { return shapes_[0].size(); }
  static cpu::TensorView view(const Tensor& tensor);
  static std::vector<cpu::TensorView> views(std::span<const Tensor> tensors);

  std::vector<Shape> shapes_;
};

}  // namespace ckconv::ort
