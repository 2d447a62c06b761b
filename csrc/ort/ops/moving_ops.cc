// The tensor ops that move elements: Concat, Slice, Pad, Transpose and Reshape.
#include <algorithm>
#include <cmath>
#include <cstring>

#include "ort/ops/checks.h"
#include "ort/ops/tensor_op.h"

namespace ckconv::ort {
namespace {

class Concat : public TensorOp {
 public:
  explicit Concat(Attributes& attributes) : TensorOp(attributes) {
    declare_shapes(attributes);
    for (size_t index = 1; index < shapes_.size(); ++index) {
      operands.push_back({operand_name(index), static_cast<int>(dtype)});
    }
    axis_ = attributes.integer("axis", rank() - 1);
    keeps_batch = axis_ != 0;
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    Shape y = inputs[0].shape;
    for (size_t index = 1; index < inputs.size(); ++index) {
      const Shape& shape = inputs[index].shape;
      for (size_t axis = 0; axis < rank(); ++axis) {
        const int64_t size = shape[axis];
        const bool known = size != kUnknown && y[axis] != kUnknown;
        if (axis != axis_ && known && size != y[axis]) {
          refuse_shape(operands[index].name.c_str(), shape,
                       "but needs " + std::to_string(y[axis]) + " on axis " + std::to_string(axis));
        }
        y[axis] = axis != axis_ ? std::max(y[axis], size) : known ? y[axis] + size : kUnknown;
      }
    }
    return y;
  }

  void run_cpu(const Plan&, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::concat(views(inputs), axis_, y[0], parallel_for);
  }

 private:
  size_t axis_;
};

class QuantizedConcat : public Concat {
 public:
  explicit QuantizedConcat(Attributes& attributes) : Concat(attributes) {
    check_requantizing(attributes, shapes_.size());
  }
};

class Slice : public TensorOp {
 public:
  explicit Slice(Attributes& attributes) : TensorOp(attributes) {
    declare_shape(attributes);
    starts_ = attributes.integers("starts", rank());
    ends_ = attributes.integers("ends", rank());
    steps_ = attributes.integers("steps", rank());
    if (std::ranges::count(steps_, 0)) throw std::invalid_argument("the attribute steps holds 0");
    keeps_batch = sliced(0, kLargestSize).count == kLargestSize;
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    Shape y = inputs[0].shape;
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (y[axis] != kUnknown) y[axis] = sliced(axis, y[axis]).count;
    }
    return y;
  }

  void run_cpu(const Plan&, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    std::vector<SlicedAxis> axes;
    for (const int64_t size : inputs[0].shape) axes.push_back(sliced(axes.size(), size));
    cpu::slice(view(inputs[0]), axes, y[0], parallel_for);
  }

 private:
  SlicedAxis sliced(size_t axis, int64_t size) const {
    return SlicedAxis::of(size, starts_[axis], ends_[axis], steps_[axis]);
  }

  Shape starts_, ends_, steps_;
};

class Pad : public TensorOp {
 public:
  explicit Pad(Attributes& attributes) : TensorOp(attributes) {
    declare_shape(attributes);
    pads_ = attributes.integers("pads", 2 * rank());
    mode_ = static_cast<PadMode>(attributes.choice("mode"));
    fill_ = read_fill(attributes, dtype);
    keeps_batch = padding(0) == 0;
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    Shape y = inputs[0].shape;
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (y[axis] == 0 && padding(axis) > 0 && mode_ != PadMode::constant) {
        refuse_shape("x0", inputs[0].shape,
                     "with nothing to repeat on axis " + std::to_string(axis));
      }
      if (y[axis] != kUnknown) y[axis] += padding(axis);
    }
    return y;
  }

  void run_cpu(const Plan&, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::pad(view(inputs[0]), pads_, mode_, fill_, y[0], parallel_for);
  }

 private:
  int64_t padding(size_t axis) const { return pads_[axis] + pads_[rank() + axis]; }

  Shape pads_;
  PadMode mode_;
  float fill_;
};

class Transpose : public TensorOp {
 public:
  explicit Transpose(Attributes& attributes) : TensorOp(attributes) {
    declare_shape(attributes);
    perm_ = attributes.integers("perm", rank(), rank() - 1);
    if (std::ranges::any_of(perm_,
                            [&](int64_t axis) { return std::ranges::count(perm_, axis) > 1; })) {
      throw std::invalid_argument("the attribute perm names an axis twice");
    }
    keeps_batch = perm_[0] == 0;
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    Shape y;
    for (const int64_t axis : perm_) y.push_back(inputs[0].shape[axis]);
    return y;
  }

  void run_cpu(const Plan&, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::permute_axes(view(inputs[0]), perm_, y[0], parallel_for);
  }

 private:
  Shape perm_;
};

class Reshape : public Op {
 public:
  Reshape(Attributes& attributes, bool copies_zeros) : copies_zeros_(copies_zeros) {
    dtype = attributes.dtype("dtype");
    keeps_batch = false;
  }

  Plan plan(std::span<const Tensor> inputs) const override {
    constexpr int64_t kMostAxes = 64;
    const Shape &x = inputs[0].shape, &length = inputs[1].shape;
    if (length.size() != 1 || length[0] == kUnknown || length[0] > kMostAxes) {
      refuse_shape("x1", length, "but must list up to 64 sizes");
    }
    if (!inputs[1].has_values) return {Shape(length[0], kUnknown), {}};
    const auto* sizes = static_cast<const int64_t*>(inputs[1].data);
    return {resolve(x, Shape(sizes, sizes + length[0])), {}};
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor&) const override {
    std::memcpy(y[0], inputs[0].data, element_count(plan.y) * size_of(dtype));
  }

 private:
  // A size of -1 takes what is left.
  Shape resolve(const Shape& x, const Shape& sizes) const {
    const auto refuse = [&] {
      refuse_shape("x0", x, "which cannot become [" + joined(sizes) + "]");
    };
    Shape y = sizes;
    int64_t* rest = nullptr;
    for (size_t axis = 0; axis < y.size(); ++axis) {
      if (y[axis] == 0 && copies_zeros_ && axis < x.size()) {
        y[axis] = x[axis];
      } else if (y[axis] == -1 && !rest) {
        rest = &y[axis];
        *rest = 1;
      } else if (y[axis] < (copies_zeros_ ? 1 : 0)) {
        refuse();
      }
    }
    const int64_t count = element_count(x), given = element_count(y);
    if (rest && given == 0) refuse();
    if (rest) *rest = count / given;
    if (element_count(y) != count) refuse();
    return y;
  }

  bool copies_zeros_;  // Whether a size of 0 stands for that of X.
};

}  // namespace

extern const CreateOp kCkConcat = make_op<Concat>;
extern const CreateOp kCkQuantizedConcat = make_op<QuantizedConcat>;
extern const CreateOp kCkSlice = make_op<Slice>;
extern const CreateOp kCkPad = make_op<Pad>;
extern const CreateOp kCkTranspose = make_op<Transpose>;
extern const CreateOp kCkReshape = make_op<Reshape, true>;
extern const CreateOp kCkReshapeExact = make_op<Reshape, false>;

}  // namespace ckconv::ort
