// The ops that slice, pad or fill by numbers on the host. They have kernels only for GPUs.
#include <algorithm>

#include "ort/ops/checks.h"
#include "ort/ops/tensor_op.h"

namespace ckconv::ort {
namespace {

Shape numbers_in(const char* name, const Tensor& list, size_t count) {
  expect_shape(name, list.shape, {static_cast<int64_t>(count)});
  const auto* first = static_cast<const int64_t*>(list.data);
  return Shape(first, first + count);
}

// The numbers decide the sizes of its `axes`, and the others stay.
class ResizingAxes : public TensorOp {
 protected:
  explicit ResizingAxes(Attributes& attributes) : TensorOp(attributes) {
    declare_shape(attributes);
    axes_ = attributes.integers("axes", attributes.length("axes", 1, rank()), rank() - 1);
    if (std::ranges::any_of(axes_,
                            [&](int64_t axis) { return std::ranges::count(axes_, axis) > 1; })) {
      throw std::invalid_argument("the attribute axes names an axis twice");
    }
    keeps_batch = !changes(0);
  }

  Shape output_shape(std::span<const Tensor> inputs) const final {
    if (inputs[1].has_values) return resized(inputs);
    Shape y = inputs[0].shape;
    for (const int64_t axis : axes_) y[axis] = kUnknown;
    return y;
  }

  virtual Shape resized(std::span<const Tensor> inputs) const = 0;
  bool changes(int64_t axis) const { return std::ranges::count(axes_, axis) > 0; }

  Shape axes_;
};

class SliceBy : public ResizingAxes {
 public:
  explicit SliceBy(Attributes& attributes) : ResizingAxes(attributes) {
    steps_ = attributes.integers("steps", axes_.size());
    if (std::ranges::count(steps_, 0)) throw std::invalid_argument("the attribute steps holds 0");
  }

 private:
  Shape resized(std::span<const Tensor> inputs) const override {
    const Shape starts = numbers_in("x1", inputs[1], axes_.size());
    const Shape ends = numbers_in("x2", inputs[2], axes_.size());
    Shape y = inputs[0].shape;
    for (size_t place = 0; place < axes_.size(); ++place) {
      // To ONNX Runtime the largest integers mean "all the way", also going backwards.
      const bool is_open = ends[place] == INT32_MAX || ends[place] == INT64_MAX;
      const int64_t end = is_open && steps_[place] < 0 ? INT64_MIN : ends[place];
      int64_t& size = y[axes_[place]];
      size = SlicedAxis::of(size, starts[place], end, steps_[place]).count;
    }
    return y;
  }

  Shape steps_;
};

class PadBy : public ResizingAxes {
 public:
  explicit PadBy(Attributes& attributes) : ResizingAxes(attributes) {
    mode_ = static_cast<PadMode>(attributes.choice("mode"));
    read_fill(attributes, dtype);  // For the signature.
  }

 private:
  Shape resized(std::span<const Tensor> inputs) const override {
    const Shape &x = inputs[0].shape, pads = numbers_in("x1", inputs[1], 2 * rank());
    const auto require = [&](bool holds) {
      if (!holds) refuse_shape("x0", x, "which cannot be padded by [" + joined(pads) + "]");
    };
    Shape y = x;
    for (size_t axis = 0; axis < rank(); ++axis) {
      const int64_t most = changes(axis) ? kLargestSize : 0;
      const auto [less, more] = std::minmax(pads[axis], pads[rank() + axis]);
      require(less >= -most && more <= most);
      y[axis] += less + more;
      require(y[axis] >= 0);
    }
    if (mode_ == PadMode::constant || element_count(y) == 0) return y;
    for (size_t axis = 0; axis < rank(); ++axis) {
      // What a crop leaves must hold the elements to repeat.
      const auto [less, more] = std::minmax(pads[axis], pads[rank() + axis]);
      const int64_t left = x[axis] + std::min<int64_t>(less, 0);
      require(more <= 0 || left > (mode_ == PadMode::reflect ? more : 0));
    }
    return y;
  }

  PadMode mode_;
};

class Fill : public TensorOp {
 public:
  explicit Fill(Attributes& attributes)
      : TensorOp(attributes), result_(attributes.integers("result_shape")) {
    keeps_batch = false;
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    if (!inputs[1].has_values) return result_;
    if (element_count(inputs[0].shape) != 1 || inputs[0].shape.size() > result_.size()) {
      refuse_shape("x0", inputs[0].shape, "but must be one number");
    }
    const Shape y = numbers_in("x1", inputs[1], result_.size());
    const auto agrees = [](int64_t size, int64_t fixed) {
      return size >= 0 && (size == fixed || fixed == kUnknown);
    };
    if (!std::ranges::equal(y, result_, agrees)) {
      throw std::invalid_argument("the sizes [" + joined(y) + "] are negative, or not [" +
                                  joined(result_) + "]");
    }
    return y;
  }

 private:
  Shape result_;
};

}  // namespace

extern const CreateOp kCkSliceBy = make_op<SliceBy>;
extern const CreateOp kCkPadBy = make_op<PadBy>;
extern const CreateOp kCkFill = make_op<Fill>;

}  // namespace ckconv::ort
