// The ops between convolutions: pools, the layout change and Flatten.
#include <algorithm>
#include <cstring>

#include "ort/ops/channel_sum_op.h"
#include "ort/ops/checks.h"
#include "ort/ops/op.h"

namespace ckconv::ort {
namespace {

enum class Dilations { ones, above_one, any };

class Pool : public ImageOp {
 public:
  Pool(Attributes& attributes, PoolKind kind, Dilations dilations) {
    dtype = attributes.dtype("dtype");
    if (kind == PoolKind::average && attributes.flag("count_include_pad")) {
      kind = PoolKind::average_with_pads;
    }
    problem_ = {dtype, attributes.integer("channels"), kind, read_window(attributes)};
    if (attributes.has("ceil_mode")) {
      overhang_ = attributes.flag("ceil_mode") ? Overhang::rounded_down : Overhang::rounded_to_zero;
    }
    const Window& window = problem_.window;
    x_rank = window.rank + 2;
    const bool is_dilated = dilations == Dilations::above_one;
    if (dilations != Dilations::any && (std::ranges::max(window.dilations) > 1) != is_dilated) {
      throw std::invalid_argument(is_dilated ? "a dilation must be above 1"
                                             : "a pool's dilations must be 1");
    }
    check_pool_pads(window);
  }

  Plan plan_for(const Shape& x) const override {
    check_image_is_not_empty("X", x);
    return slide(problem_.window, x, problem_.channels, problem_.channels, overhang_);
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::pool(problem_, plan.geometry, inputs[0].data, y[0], parallel_for);
  }

 protected:
  PoolProblem problem_;

 private:
  Overhang overhang_ = Overhang::refused;
};

class QuantizedAveragePool : public Pool {
 public:
  explicit QuantizedAveragePool(Attributes& attributes)
      : Pool(attributes, PoolKind::average, Dilations::ones) {
    check_requantizing(attributes, 1);
    if (volume(problem_.window.filter) > 1 << 23) {
      throw std::invalid_argument("kernel_shape spans more than 2^23 elements");
    }
  }
};

class GlobalAveragePool : public ChannelSumOp {
 public:
  using ChannelSumOp::ChannelSumOp;

  Plan plan_for(const Shape& x) const override {
    check_images("X", x);
    Shape y(x_rank, 1);
    y.front() = x[0];
    y.back() = channels_;
    return {y, {.batch = x[0], .in = image_of(x)}};
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::global_average_pool(dtype, plan.geometry.batch, volume(plan.geometry.in), channels_,
                             inputs[0].data, y[0], parallel_for);
  }
};

class QuantizedGlobalAveragePool : public GlobalAveragePool {
 public:
  explicit QuantizedGlobalAveragePool(Attributes& attributes) : GlobalAveragePool(attributes) {
    check_requantizing(attributes, 1);
  }
};

class Layout : public ImageOp {
 public:
  explicit Layout(Attributes& attributes) {
    dtype = attributes.dtype("dtype");
    x_rank = attributes.length("perm");
    problem_ = {attributes.dtype("in_dtype"), dtype, attributes.integer("channels"),
                attributes.flag("channels_last")};
    perm_ = attributes.integers("perm", x_rank);
    attributes.expect("perm",
                      (problem_.to_channels_last ? to_last_perm : to_first_perm)(x_rank - 2));
  }

  Plan plan_for(const Shape& x) const override {
    const bool to_last = problem_.to_channels_last;
    check_activation("X", x, x_rank, to_last ? 1 : x_rank - 1, problem_.channels);
    Shape y(x_rank);
    std::ranges::transform(perm_, y.begin(), [&](int64_t axis) { return x[axis]; });
    y[to_last ? x_rank - 1 : 1] = problem_.channels;
    const Dims image = to_dims(std::span(x).subspan(to_last ? 2 : 1, x_rank - 2), 1);
    return {y, {.batch = x[0], .in = image, .out = image}};
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::change_layout(problem_, plan.geometry.batch, volume(plan.geometry.in), inputs[0].data,
                       y[0], parallel_for);
  }

 private:
  LayoutProblem problem_;
  Shape perm_;
};

class Flatten : public ImageOp {
 public:
  explicit Flatten(Attributes& attributes) {
    dtype = attributes.dtype("dtype");
    x_rank = 2;
  }

  Plan plan_for(const Shape& x) const override {
    if (x.size() < x_rank) refuse_shape("X", x, "but needs 2 axes or more");
    return {{x[0], element_count(std::span(x).subspan(1))}, {.batch = x[0]}};
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor&) const override {
    std::memcpy(y[0], inputs[0].data, element_count(plan.y) * size_of(dtype));
  }
};

}  // namespace

extern const CreateOp kCkMaxPool = make_op<Pool, PoolKind::max, Dilations::ones>;
extern const CreateOp kCkAveragePool = make_op<Pool, PoolKind::average, Dilations::ones>;
extern const CreateOp kCkDilatedMaxPool = make_op<Pool, PoolKind::max, Dilations::above_one>;
extern const CreateOp kCkDilatedAveragePool =
    make_op<Pool, PoolKind::average, Dilations::above_one>;
extern const CreateOp kCkGlobalAveragePool = make_op<GlobalAveragePool>;
extern const CreateOp kCkQuantizedMaxPool = make_op<Pool, PoolKind::max, Dilations::any>;
extern const CreateOp kCkQuantizedAveragePool = make_op<QuantizedAveragePool>;
extern const CreateOp kCkQuantizedGlobalAveragePool = make_op<QuantizedGlobalAveragePool>;
extern const CreateOp kCkLayout = make_op<Layout>;
extern const CreateOp kCkFlatten = make_op<Flatten>;

}  // namespace ckconv::ort
