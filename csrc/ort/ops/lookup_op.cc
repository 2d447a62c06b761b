// A table of bytes, for the quantized ops' fallback functions.
#include <algorithm>
#include <cstdint>

#include "ort/ops/checks.h"

namespace ckconv::ort {
namespace {

class Lookup : public Op {
 public:
  explicit Lookup(Attributes& attributes) { dtype = attributes.dtype("dtype"); }

  Plan plan(std::span<const Tensor> inputs) const override {
    // To shape inference, an unknown rank looks like a scalar's.
    if (inputs[0].shape.empty()) refuse_shape("X", inputs[0].shape, "but needs an axis");
    return {inputs[0].shape, {}};
  }

  void check_input(size_t, const Shape& table, const Plan&) const override {
    expect_shape("T", table, {256});
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs results,
               const cpu::ParallelFor& parallel_for) const override {
    constexpr int64_t kTaskBytes = 1 << 15;
    const auto* x = static_cast<const uint8_t*>(inputs[0].data);
    const auto* table = static_cast<const uint8_t*>(inputs[1].data);
    auto* y = static_cast<uint8_t*>(results[0]);
    const int64_t count = element_count(plan.y);
    parallel_for(ceil_div(count, kTaskBytes), [=](size_t task) {
      const int64_t first = task * kTaskBytes;
      look_up(x + first, table, y + first, std::min(kTaskBytes, count - first));
    });
  }

 private:
  static void look_up(const uint8_t* __restrict x, const uint8_t* __restrict table,
                      uint8_t* __restrict y, int64_t count) {
#pragma GCC unroll 8
    for (int64_t i = 0; i < count; ++i) y[i] = table[x[i]];
  }
};

}  // namespace

extern const CreateOp kCkLookup = make_op<Lookup>;

}  // namespace ckconv::ort
