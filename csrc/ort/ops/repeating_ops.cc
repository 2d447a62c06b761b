// The ops that repeat a tensor along its axes. They have kernels only for GPUs.
#include <algorithm>

#include "ort/ops/checks.h"
#include "ort/ops/tensor_op.h"

namespace ckconv::ort {
namespace {

// An axis of the result, from that of X and its number in S. Negative if those do not fit.
using RepeatedSize = int64_t (*)(int64_t size, int64_t number);

int64_t expanded(int64_t size, int64_t wanted) {
  if (size == 1) return wanted;
  return wanted == 1 || wanted == size ? size : -1;
}

int64_t tiled(int64_t size, int64_t times) {
  return times >= 0 && times <= kLargestSize ? size * times : -1;
}

class Repeat : public TensorOp {
 public:
  Repeat(Attributes& attributes, RepeatedSize repeated)
      : TensorOp(attributes), repeated_(repeated) {
    declare_shape(attributes);
    result_ = attributes.integers("result_shape", rank());
    keeps_batch = false;
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    if (!inputs[1].has_values) return result_;
    const Shape& x = inputs[0].shape;
    expect_shape("x1", inputs[1].shape, {std::ssize(x)});
    const auto* first = static_cast<const int64_t*>(inputs[1].data);
    const Shape numbers(first, first + rank());
    Shape y(rank());
    std::ranges::transform(x, numbers, y.begin(), repeated_);
    const auto agrees = [](int64_t size, int64_t fixed) {
      return size >= 0 && (size == fixed || fixed == kUnknown);
    };
    if (!std::ranges::equal(y, result_, agrees)) {
      refuse_shape("x0", x,
                   "which [" + joined(numbers) + "] cannot repeat to [" + joined(result_) + "]");
    }
    return y;
  }

 private:
  RepeatedSize repeated_;
  Shape result_;
};

}  // namespace

extern const CreateOp kCkExpand = make_op<Repeat, expanded>;
extern const CreateOp kCkTile = make_op<Repeat, tiled>;

}  // namespace ckconv::ort
