// The ops that go along one axis in order. They have kernels only for GPUs.
#include "ort/ops/checks.h"
#include "ort/ops/tensor_op.h"

namespace ckconv::ort {
namespace {

class Scan : public TensorOp {
 protected:
  explicit Scan(Attributes& attributes) : TensorOp(attributes) {
    declare_shape(attributes);
    axis_ = attributes.integer("axis", rank() - 1);
  }

  size_t axis_;
};

class ArgExtreme : public Scan {
 public:
  explicit ArgExtreme(Attributes& attributes) : Scan(attributes) {
    attributes.flag("select_last_index");
    keeps_batch = axis_ != 0;
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    Shape y = inputs[0].shape;
    y[axis_] = 1;
    if (inputs[0].shape[axis_] == 0 && element_count(y) > 0) {
      refuse_shape("x0", inputs[0].shape, "with nothing to pick on axis " + std::to_string(axis_));
    }
    return y;
  }
};

class CumSum : public Scan {
 public:
  explicit CumSum(Attributes& attributes) : Scan(attributes) {
    attributes.flag("exclusive");
    attributes.flag("reverse");
  }

  Shape output_shape(std::span<const Tensor> inputs) const override { return inputs[0].shape; }
};

}  // namespace

extern const CreateOp kCkArgMax = make_op<ArgExtreme>;
extern const CreateOp kCkArgMin = make_op<ArgExtreme>;
extern const CreateOp kCkCumSum = make_op<CumSum>;

}  // namespace ckconv::ort
