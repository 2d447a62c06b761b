// An op whose two outputs differ in shape and in type: the mean of each row, and X in bf16.
#include <bit>
#include <numeric>

#include "ort/ops/tensor_op.h"

// This build has none of the CPU's kernels.
const char* ckconv::cpu::vector_path() { return "none"; }

namespace ckconv::ort {
namespace {

class Fork : public TensorOp {
 public:
  explicit Fork(Attributes& attributes) : TensorOp(attributes) { declare_shape(attributes); }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    return {inputs[0].shape[0], 1};
  }

  std::vector<Shape> further_output_shapes(std::span<const Tensor> inputs) const override {
    return {inputs[0].shape};
  }

  void run_cpu(const Plan&, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor&) const override {
    const auto* x = static_cast<const float*>(inputs[0].data);
    const int64_t rows = inputs[0].shape[0], columns = inputs[0].shape[1];
    for (int64_t row = 0; row < rows; ++row) {
      const float sum = std::accumulate(x + row * columns, x + (row + 1) * columns, 0.f);
      static_cast<float*>(y[0])[row] = sum / float(columns);
    }
    for (int64_t index = 0; index < rows * columns; ++index) {
      static_cast<uint16_t*>(y[1])[index] = std::bit_cast<uint32_t>(x[index]) >> 16;
    }
  }
};

}  // namespace

extern const CreateOp kCkFork = make_op<Fork>;

}  // namespace ckconv::ort
