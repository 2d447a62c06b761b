// The tensor ops that compute: expressions, means and norms.
#include <algorithm>
#include <tuple>

#include "cpu/support/buffers.h"
#include "ort/ops/checks.h"
#include "ort/ops/expression_attribute.h"
#include "ort/ops/tensor_op.h"

namespace ckconv::ort {
namespace {

class Elementwise : public TensorOp {
 public:
  explicit Elementwise(Attributes& attributes, bool is_sliced = false,
                       bool (*is_further)(Operator) = is_standalone)
      : TensorOp(attributes) {
    declare_shapes(attributes);
    for (const DType type : attributes.dtypes("in_dtypes", shapes_.size())) {
      operands.push_back({operand_name(operands.size()), static_cast<int>(type)});
    }
    expression_ = read_expression(attributes, shapes_.size(), is_further);
    broadcasts = true;
    std::vector<Tensor> declared;
    for (const Shape& shape : shapes_) declared.push_back({.shape = shape});
    if (!is_sliced) Elementwise::output_shape(declared);
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    Shape y(rank(), 1);
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Shape& shape = inputs[index].shape;
      for (size_t axis = 0; axis < rank(); ++axis) {
        const int64_t size = shape[axis];
        if (size == 1 || size == y[axis]) continue;
        if (y[axis] == 1 || y[axis] == kUnknown) {
          y[axis] = size;
        } else if (size != kUnknown) {
          refuse_shape(operands[index].name.c_str(), shape,
                       "which does not broadcast with [" + joined(y) + "]");
        }
      }
    }
    return y;
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::elementwise(expression_, views(inputs), dtype, plan.y, y[0], parallel_for);
  }

 protected:
  Expression expression_;
};

class QuantizedElementwise : public Elementwise {
 public:
  explicit QuantizedElementwise(Attributes& attributes)
      : Elementwise(attributes, false,
                    [](Operator code) { return is_standalone(code) || is_quantizing(code); }) {
    std::vector<bool> is_scalar;
    for (size_t index = 0; index < shapes_.size(); ++index) {
      is_scalar.push_back(shapes_[index] == Shape(rank(), 1) &&
                          operands[index].element_type == static_cast<int>(DType::f32));
    }
    check_quantizing(expression_, is_scalar, dtype);
  }
};

class SlicedElementwise : public Elementwise {
 public:
  explicit SlicedElementwise(Attributes& attributes)
      : Elementwise(attributes, true),
        axis_(attributes.integer("axis", rank() - 1)),
        starts_(attributes.integers("starts", shapes_.size())),
        length_(attributes.integer("length")) {
    std::vector<Tensor> declared;
    for (size_t index = 0; index < shapes_.size(); ++index) {
      const int64_t size = shapes_[index][axis_], start = starts_[index];
      if (start + length_ > size && (size != 1 || start != 0)) {
        throw std::invalid_argument("the attributes starts and length do not fit the shapes");
      }
      declared.push_back({.shape = shapes_[index]});
    }
    if (SlicedElementwise::output_shape(declared)[axis_] != length_) {
      throw std::invalid_argument("no input has the size of the attribute length");
    }
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    std::vector<Tensor> slices(inputs.begin(), inputs.end());
    for (size_t index = 0; index < slices.size(); ++index) {
      slices[index].shape[axis_] = std::min(shapes_[index][axis_], length_);
    }
    return Elementwise::output_shape(slices);
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    std::vector<Tensor> slices(inputs.begin(), inputs.end());
    for (size_t index = 0; index < slices.size(); ++index) {
      Tensor& x = slices[index];
      const int64_t first = starts_[index] * element_count(std::span(x.shape).subspan(axis_ + 1));
      x.data = cpu::element(x.data, static_cast<DType>(x.element_type), first);
    }
    Elementwise::run_cpu(plan, slices, y, parallel_for);
  }

 private:
  size_t axis_;
  Shape starts_;
  int64_t length_;
};

class ReduceMean : public TensorOp {
 public:
  explicit ReduceMean(Attributes& attributes) : TensorOp(attributes) {
    declare_shape(attributes);
    std::tie(first_axis_, end_axis_) = reduced_axes(attributes);
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    Shape y = inputs[0].shape;
    std::fill(y.begin() + first_axis_, y.begin() + end_axis_, 1);
    return y;
  }

  void run_cpu(const Plan&, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::reduce_mean(view(inputs[0]), first_axis_, end_axis_, y[0], parallel_for);
  }

 private:
  size_t first_axis_;
  size_t end_axis_;
};

class Norm : public TensorOp {
 public:
  Norm(Attributes& attributes, bool by_group) : TensorOp(attributes) {
    declare_shape(attributes);
    channels_ = shapes_[0].back();
    if (channels_ < 1) throw std::invalid_argument("the attribute shape must end in a fixed size");
    epsilon_ = attributes.real("epsilon");
    if (by_group) {
      groups_ = attributes.integer("groups");
      expression_ = read_expression(attributes, 1);
    }
    if (groups_ && channels_ % *groups_ != 0) {
      throw std::invalid_argument("groups is " + std::to_string(*groups_) +
                                  ", which does not divide the channels");
    }
  }

  Shape output_shape(std::span<const Tensor> inputs) const override { return inputs[0].shape; }

  void check_input(size_t index, const Shape& shape, const Plan&) const override {
    expect_shape(operands[index].name.c_str(), shape, {channels_});
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    const auto* scale = static_cast<const float*>(inputs[1].data);
    const auto* bias = static_cast<const float*>(inputs[2].data);
    if (groups_) {
      cpu::group_norm(view(inputs[0]), *groups_, scale, bias, epsilon_, y[0], parallel_for);
    } else {
      cpu::layer_norm(view(inputs[0]), scale, bias, epsilon_, y[0], parallel_for);
    }
    if (expression_.empty()) return;
    const cpu::TensorView normalized[] = {{dtype, plan.y, y[0]}};
    cpu::elementwise(expression_, normalized, dtype, plan.y, y[0], parallel_for);
  }

 private:
  int64_t channels_;
  float epsilon_;
  std::optional<int64_t> groups_;
  Expression expression_;
};

class LocalResponseNorm : public TensorOp {
 public:
  explicit LocalResponseNorm(Attributes& attributes) : TensorOp(attributes) {
    declare_shape(attributes);
    if (shapes_[0].back() < 1) {
      throw std::invalid_argument("the attribute shape must end in a fixed size");
    }
    if (attributes.integer("size") % 2 == 0) {
      throw std::invalid_argument("the attribute size must be odd");
    }
    for (const char* name : {"alpha", "beta", "bias"}) attributes.real(name);
  }

  Shape output_shape(std::span<const Tensor> inputs) const override { return inputs[0].shape; }
};

}  // namespace

extern const CreateOp kCkElementwise = make_op<Elementwise>;
extern const CreateOp kCkQuantizedElementwise = make_op<QuantizedElementwise>;
extern const CreateOp kCkSlicedElementwise = make_op<SlicedElementwise>;
extern const CreateOp kCkReduceMean = make_op<ReduceMean>;
extern const CreateOp kCkLayerNorm = make_op<Norm, false>;
extern const CreateOp kCkGroupNorm = make_op<Norm, true>;
extern const CreateOp kCkLRN = make_op<LocalResponseNorm>;

}  // namespace ckconv::ort
