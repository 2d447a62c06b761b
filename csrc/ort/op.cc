#include "ort/op.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <optional>
#include <string>

namespace ckconv::ort {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 48;

[[noreturn]] void refuse_shape(const char* name, const Shape& shape, const std::string& fault) {
  throw std::invalid_argument(std::string(name) + " has the shape [" + joined(shape) + "], " +
                              fault);
}

void expect_shape(const char* name, const Shape& shape, const Shape& expected) {
  if (shape != expected) refuse_shape(name, shape, "not [" + joined(expected) + "]");
}

void check_activation(const Shape& x, size_t rank, size_t channel_axis, int64_t channels) {
  if (x.size() != rank) refuse_shape("X", x, "but needs " + std::to_string(rank) + " axes");
  if (x[channel_axis] != channels && x[channel_axis] != kUnknown) {
    refuse_shape("X", x,
                 "but needs " + std::to_string(channels) + " channels on axis " +
                     std::to_string(channel_axis));
  }
  if (std::ranges::max(x) > kLargestSize) refuse_shape("X", x, "with an axis of 2^31 or more");
  element_count(x);
}

void check_image_is_not_empty(const Shape& x) {
  if (std::find(x.begin() + 1, x.end(), 0) != x.end()) refuse_shape("X", x, "an empty image");
}

Dims to_dims(std::span<const int64_t> values, int64_t fill) {
  Dims dims{fill, fill, fill};
  std::ranges::copy(values, dims.end() - values.size());
  return dims;
}

Shape to_last_perm(size_t rank) {
  Shape perm(rank + 2);
  std::iota(perm.begin(), perm.end(), 0);
  std::rotate(perm.begin() + 1, perm.begin() + 2, perm.end());
  return perm;
}

Shape to_first_perm(size_t rank) {
  Shape perm(rank + 2);
  std::iota(perm.begin(), perm.end(), 0);
  std::rotate(perm.begin() + 1, perm.end() - 1, perm.end());
  return perm;
}

// Only the fallback functions use these, but with other values they would disagree with us.
void check_permutations(const Attributes& attributes, size_t rank) {
  attributes.expect("to_first", to_first_perm(rank));
  attributes.expect("to_last", to_last_perm(rank));
}

int64_t span_of(const Window& window, size_t axis) {
  return (window.filter[axis] - 1) * window.dilations[axis] + 1;
}

Window read_window(Attributes& attributes) {
  const size_t rank = attributes.length("kernel_shape", 1, 3);
  Window window{.rank = static_cast<int>(rank),
                .filter = to_dims(attributes.integers("kernel_shape", rank, 1), 1),
                .strides = to_dims(attributes.integers("strides", rank, 1), 1),
                .dilations = to_dims(attributes.integers("dilations", rank, 1), 1),
                .auto_pad = attributes.auto_pad()};
  if (window.auto_pad == AutoPad::none) {
    const Shape pads = attributes.integers("pads", 2 * rank, 0);
    window.pads_begin = to_dims(std::span(pads).first(rank), 0);
    window.pads_end = to_dims(std::span(pads).last(rank), 0);
  }
  check_permutations(attributes, rank);
  int64_t reach = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (span_of(window, axis) > kLargestSize / reach) {
      throw std::invalid_argument("kernel_shape and dilations span 2^31 elements or more");
    }
    reach *= span_of(window, axis);
  }
  return window;
}

Plan slide(const Window& window, const Shape& x, int64_t in_channels, int64_t out_channels) {
  const size_t rank = window.rank;
  check_activation(x, rank + 2, rank + 1, in_channels);
  check_image_is_not_empty(x);
  const Dims given = to_dims(std::span(x).subspan(1, rank), 1);
  Dims image = given;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (given[axis] == kUnknown) image[axis] = span_of(window, axis);  // Any size that fits.
  }
  Plan plan{.y = x, .geometry = window.over(x[0], image)};
  for (size_t axis = 3 - rank; axis < 3; ++axis) {
    if (given[axis] == kUnknown) continue;
    const int64_t out = plan.geometry.out[axis];
    if ((out - 1) * window.strides[axis] + span_of(window, axis) > kLargestSize) {
      refuse_shape("X", x, "with an axis that is 2^31 or more once padded");
    }
    plan.y[axis + rank - 2] = out;
  }
  plan.y.back() = out_channels;
  element_count(plan.y);
  return plan;
}

class Conv : public Op {
 public:
  enum class Form { plain, with_residual, gemm };

  Conv(Attributes& attributes, Form form) {
    x_dtype = dtype = attributes.dtype("dtype");
    epilogue = {form == Form::with_residual, attributes.bound("clamp_min"),
                attributes.bound("clamp_max")};
    problem_ = {.dtype = dtype,
                .in_channels = attributes.integer("in_channels"),
                .out_channels = attributes.integer("out_channels"),
                .groups = form == Form::gemm ? 1 : attributes.integer("group"),
                .window = form == Form::gemm ? Window{} : read_window(attributes),
                .epilogue = epilogue};
    if (problem_.in_channels % problem_.groups != 0 ||
        problem_.out_channels % problem_.groups != 0) {
      throw std::invalid_argument("group is " + std::to_string(problem_.groups) +
                                  ", which does not divide in_channels and out_channels");
    }
    const Window& window = problem_.window;
    x_rank = window.rank + 2;
    bias_shape_ = weight_shape_ = {problem_.out_channels};
    weight_shape_.insert(weight_shape_.end(), window.filter.end() - window.rank,
                         window.filter.end());
    weight_shape_.push_back(problem_.in_channels / problem_.groups);
  }

  Plan plan(const Shape& x) const override {
    return slide(problem_.window, x, problem_.in_channels, problem_.out_channels);
  }

  void check_input(size_t index, const Shape& shape, const Plan& plan) const override {
    if (index == kW) expect_shape("W", shape, weight_shape_);
    if (index == kB) expect_shape("B", shape, bias_shape_);
    if (index == kZ) expect_shape("Z", shape, plan.y);
  }

  void prepare_cpu(size_t index, const Tensor& constant) override {
    if (index != kW) return;
    expect_shape("W", constant.shape, weight_shape_);
    packed_.emplace(problem_, constant.data);
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, void* y,
               const cpu::ParallelFor& parallel_for) const override {
    std::optional<cpu::Conv> packed_now;
    const cpu::Conv& conv = packed_ ? *packed_ : packed_now.emplace(problem_, inputs[kW].data);
    conv.run(plan.geometry, inputs[kX].data, static_cast<const float*>(inputs[kB].data),
             epilogue.residual ? inputs[kZ].data : nullptr, y, parallel_for);
  }

 private:
  static constexpr size_t kX = 0, kW = 1, kB = 2, kZ = 3;

  ConvProblem problem_;
  Shape weight_shape_;
  Shape bias_shape_;
  std::optional<cpu::Conv> packed_;
};

class Pool : public Op {
 public:
  Pool(Attributes& attributes, PoolKind kind) {
    x_dtype = dtype = attributes.dtype("dtype");
    if (kind == PoolKind::average && attributes.flag("count_include_pad")) {
      kind = PoolKind::average_with_pads;
    }
    problem_ = {dtype, attributes.integer("channels"), kind, read_window(attributes)};
    const Window& window = problem_.window;
    x_rank = window.rank + 2;
    for (size_t axis = 0; axis < 3; ++axis) {
      if (window.dilations[axis] != 1) throw std::invalid_argument("a pool's dilations must be 1");
      if (std::max(window.pads_begin[axis], window.pads_end[axis]) >= window.filter[axis]) {
        throw std::invalid_argument("a pool's pads must be smaller than its window");
      }
    }
  }

  Plan plan(const Shape& x) const override {
    return slide(problem_.window, x, problem_.channels, problem_.channels);
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, void* y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::pool(problem_, plan.geometry, inputs[0].data, y, parallel_for);
  }

 private:
  PoolProblem problem_;
};

class GlobalAveragePool : public Op {
 public:
  explicit GlobalAveragePool(Attributes& attributes) : channels_(attributes.integer("channels")) {
    x_dtype = dtype = attributes.dtype("dtype");
    x_rank = attributes.length("to_last", 3, 5);
    check_permutations(attributes, x_rank - 2);
  }

  Plan plan(const Shape& x) const override {
    check_activation(x, x_rank, x_rank - 1, channels_);
    check_image_is_not_empty(x);
    Shape y(x_rank, 1);
    y.front() = x[0];
    y.back() = channels_;
    return {y, {.batch = x[0], .in = to_dims(std::span(x).subspan(1, x_rank - 2), 1)}};
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, void* y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::global_average_pool(dtype, plan.geometry.batch, volume(plan.geometry.in), channels_,
                             inputs[0].data, y, parallel_for);
  }

 private:
  int64_t channels_;
};

class Layout : public Op {
 public:
  explicit Layout(Attributes& attributes) {
    x_dtype = attributes.dtype("in_dtype");
    dtype = attributes.dtype("dtype");
    x_rank = attributes.length("perm", 2, 5);
    problem_ = {x_dtype, dtype, attributes.integer("channels"), attributes.flag("channels_last")};
    perm_ = attributes.integers("perm", x_rank, 0);
    attributes.expect("perm",
                      (problem_.to_channels_last ? to_last_perm : to_first_perm)(x_rank - 2));
  }

  Plan plan(const Shape& x) const override {
    const bool to_last = problem_.to_channels_last;
    check_activation(x, x_rank, to_last ? 1 : x_rank - 1, problem_.channels);
    Shape y(x_rank);
    std::ranges::transform(perm_, y.begin(), [&](int64_t axis) { return x[axis]; });
    y[to_last ? x_rank - 1 : 1] = problem_.channels;
    const Dims image = to_dims(std::span(x).subspan(to_last ? 2 : 1, x_rank - 2), 1);
    return {y, {.batch = x[0], .in = image, .out = image}};
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, void* y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::change_layout(problem_, plan.geometry.batch, volume(plan.geometry.in), inputs[0].data, y,
                       parallel_for);
  }

 private:
  LayoutProblem problem_;
  Shape perm_;
};

class Flatten : public Op {
 public:
  explicit Flatten(Attributes& attributes) {
    x_dtype = dtype = attributes.dtype("dtype");
    x_rank = 2;
  }

  Plan plan(const Shape& x) const override {
    if (x.size() < x_rank) refuse_shape("X", x, "but needs 2 axes or more");
    return {{x[0], element_count(std::span(x).subspan(1))}, {.batch = x[0]}};
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, void* y,
               const cpu::ParallelFor&) const override {
    std::memcpy(y, inputs[0].data, element_count(plan.y) * size_of(dtype));
  }
};

template <class Derived, auto... kArguments>
std::unique_ptr<Op> create(Attributes& attributes) {
  return std::make_unique<Derived>(attributes, kArguments...);
}

}  // namespace

const std::vector<OpType>& op_types() {
  constexpr Operand x{"x", TypeRule::x_dtype, true};
  constexpr Operand w{"w", TypeRule::dtype, false};
  constexpr Operand b{"b", TypeRule::f32, false};
  constexpr Operand z{"z", TypeRule::dtype, true};
  // Never destroyed: a host's own statics may hold sessions past ours.
  static const auto* types = new std::vector<OpType>{
      {"CkConv", {x, w, b}, create<Conv, Conv::Form::plain>},
      {"CkConvAdd", {x, w, b, z}, create<Conv, Conv::Form::with_residual>},
      {"CkGemm", {x, w, b}, create<Conv, Conv::Form::gemm>},
      {"CkMaxPool", {x}, create<Pool, PoolKind::max>},
      {"CkAveragePool", {x}, create<Pool, PoolKind::average>},
      {"CkGlobalAveragePool", {x}, create<GlobalAveragePool>},
      {.name = "CkLayout", .inputs = {x}, .create = create<Layout>, .casts = true},
      {.name = "CkFlatten", .inputs = {x}, .create = create<Flatten>, .is_view = true},
  };
  return *types;
}

int64_t element_count(std::span<const int64_t> sizes) {
  if (std::ranges::find(sizes, kUnknown) != sizes.end()) return kUnknown;
  // Zeros are left out of the test: an empty batch does not excuse a huge image.
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (__builtin_mul_overflow(count, std::max<int64_t>(size, 1), &count) ||
        count > kMostElements) {
      refuse_shape("a tensor", Shape(sizes.begin(), sizes.end()), "with more than 2^48 elements");
    }
  }
  return std::ranges::find(sizes, 0) != sizes.end() ? 0 : count;
}

}  // namespace ckconv::ort
