// The ops that interpolate: the resizes and GridSample.
#include <algorithm>

#include "ort/ops/checks.h"
#include "ort/ops/tensor_op.h"

namespace ckconv::ort {
namespace {

class Resizing : public TensorOp {
 public:
  Shape output_shape(std::span<const Tensor> inputs) const override {
    return scales_.empty() ? given_sizes(inputs[0].shape, inputs[1]) : scaled(inputs[0].shape);
  }

 protected:
  Resizing(Attributes& attributes, bool by_scales) : TensorOp(attributes) {
    declare_shape(attributes);
    coordinates_ = static_cast<Coordinates>(attributes.choice("coordinates"));
    if (!by_scales) return;
    scales_ = attributes.reals("scales", rank());
    if (scales_.front() != 1 || scales_.back() != 1) {
      throw std::invalid_argument("the attribute scales must start and end with 1");
    }
  }

  Coordinates coordinates_;
  std::vector<float> scales_;  // Empty where an input gives the sizes.

 private:
  Shape scaled(const Shape& x) const {
    Shape y = x;
    for (size_t axis = 1; axis + 1 < rank(); ++axis) {
      if (x[axis] == kUnknown) continue;
      const float size = scales_[axis] * float(x[axis]);
      if (size >= 0x1p31f) refuse_shape("x0", x, "with an axis that grows to 2^31 or more");
      y[axis] = int64_t(size);
    }
    return y;
  }

  Shape given_sizes(const Shape& x, const Tensor& sizes) const {
    Shape y = x;
    if (!sizes.has_values) {
      std::fill(y.begin() + 1, y.end() - 1, kUnknown);
      return y;
    }
    expect_shape("x1", sizes.shape, {std::ssize(x)});
    std::copy_n(static_cast<const int64_t*>(sizes.data), rank(), y.begin());
    for (size_t axis = 0; axis < rank(); ++axis) {
      const bool fixed = axis == 0 || axis + 1 == rank() || x[axis] == 0;
      if (y[axis] < 0 || (fixed && y[axis] != x[axis])) {
        refuse_shape("x0", x, "which cannot be resized to [" + joined(y) + "]");
      }
    }
    return y;
  }
};

class Resize : public Resizing {
 public:
  Resize(Attributes& attributes, bool by_scales) : Resizing(attributes, by_scales) {
    mode_ = static_cast<ResizeMode>(attributes.choice("mode"));
    nearest_mode_ = static_cast<NearestMode>(attributes.choice("nearest_mode"));
    if (dtype == DType::uint8 && mode_ != ResizeMode::nearest) {
      throw std::invalid_argument("the attribute mode must be nearest for uint8");
    }
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    const Shape& x = inputs[0].shape;
    // Like ONNX Runtime, this copies where no size changes, whatever the scales.
    const bool copies = x == plan.y;
    std::vector<ResizedAxis> axes;
    for (size_t axis = 0; axis < rank(); ++axis) {
      const float ratio = float(plan.y[axis]) / float(x[axis]);
      axes.push_back({x[axis], plan.y[axis], scales_.empty() || copies ? ratio : scales_[axis]});
    }
    if (mode_ == ResizeMode::nearest || copies) {
      cpu::resize_nearest(view(inputs[0]), axes, coordinates_, nearest_mode_, y[0], parallel_for);
    } else {
      cpu::resize_linear(view(inputs[0]), axes, coordinates_, y[0], parallel_for);
    }
  }

 private:
  ResizeMode mode_;
  NearestMode nearest_mode_;
};

class CubicResize : public Resizing {
 public:
  CubicResize(Attributes& attributes, bool by_scales) : Resizing(attributes, by_scales) {
    attributes.real("cubic_coeff_a");
    attributes.flag("exclude_outside");
  }
};

enum class Interpolation { nearest, linear, cubic };

class GridSample : public TensorOp {
 public:
  explicit GridSample(Attributes& attributes) : TensorOp(attributes) {
    declare_shapes(attributes);
    const auto mode = static_cast<Interpolation>(attributes.choice("mode"));
    attributes.choice("padding_mode");
    attributes.flag("align_corners");
    if (rank() != 4 && (rank() != 5 || mode == Interpolation::cubic)) {
      throw std::invalid_argument("the attribute rank must be 4, or 5 unless the mode is cubic");
    }
    if (shapes_[1].back() != int64_t(rank()) - 2) {
      throw std::invalid_argument("the attribute shapes lacks a coordinate for each image axis");
    }
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    const Shape& x = inputs[0].shape;
    Shape y = inputs[1].shape;
    if (x[0] != y[0] && x[0] != kUnknown && y[0] != kUnknown) {
      refuse_shape("x1", y, "but there are " + std::to_string(x[0]) + " images to sample");
    }
    y.front() = x.front();
    y.back() = x.back();
    if (element_count(y) > 0 && std::ranges::count(x, 0)) {
      refuse_shape("x0", x, "with no pixel to sample");
    }
    return y;
  }
};

}  // namespace

extern const CreateOp kCkResize = make_op<Resize, true>;
extern const CreateOp kCkResizeTo = make_op<Resize, false>;
extern const CreateOp kCkCubicResize = make_op<CubicResize, true>;
extern const CreateOp kCkCubicResizeTo = make_op<CubicResize, false>;
extern const CreateOp kCkGridSample = make_op<GridSample>;

}  // namespace ckconv::ort
