// Convolutions in every direction, and the classifier's product.
#include <algorithm>
#include <array>
#include <optional>
#include <string>

#include "ort/ops/channel_sum_op.h"
#include "ort/ops/checks.h"
#include "ort/ops/expression_attribute.h"
#include "ort/ops/op.h"
#include "ort/ops/products.h"

namespace ckconv::ort {
namespace {

// The places of the inputs. A gradient has dY first.
constexpr size_t kX = 0, kDy = 0, kW = 1, kB = 2, kZ = 3;

enum class Form { plain, with_residual, gemm, gradient };

// The attributes that all directions share.
class ConvOp : public ImageOp {
 protected:
  ConvOp(Attributes& attributes, Form form) {
    dtype = attributes.dtype("dtype");
    if (form != Form::gradient) read_epilogue(attributes, form);
    problem_ = read_product(attributes, form != Form::gemm);
    problem_.epilogue = epilogue;
    // It only picks a kernel of a pack. The CPU multiplies in fp32.
    if (attributes.has("tf32")) {
      attributes.integer("tf32");
      if (dtype != DType::f32) throw std::invalid_argument("the attribute tf32 needs fp32 tensors");
    }
    x_rank = form == Form::gemm ? 0 : problem_.window.rank + 2;
    weight_shape_ = weight_shape_of(problem_);
  }

  Plan forward_plan(const Shape& x) const {
    return slide(problem_.window, x, problem_.in_channels, problem_.out_channels);
  }

  void check_dy(const Shape& dy, const Geometry& geometry) const {
    expect_shape("dY", dy,
                 activation_shape(geometry.batch, geometry.out, x_rank - 2, problem_.out_channels));
  }

  ConvProblem problem_;
  Shape weight_shape_;

 private:
  void read_epilogue(Attributes& attributes, Form form) {
    epilogue = {form == Form::with_residual, attributes.real("clamp_min"),
                attributes.real("clamp_max")};
    if (attributes.has("operands")) {
      for (const int64_t code : attributes.integers("operands")) {
        const bool full = epilogue.operands.emplace_back(OperandKind(code)) == OperandKind::full;
        operands.push_back({.name = 'e' + std::to_string(operands.size()),
                            .element_type = static_cast<int>(full ? dtype : DType::f32),
                            .batched = full});
      }
    }
    epilogue.expression = read_expression(attributes, 1 + epilogue.operands.size());
  }
};

// An op that applies W to its first input. Constant weights are packed once, others in every run.
template <class CpuKernel>
class WeightedOp : public ConvOp {
 public:
  WeightedOp(Attributes& attributes, Form form)
      : ConvOp(attributes, form), has_bias_(form != Form::gradient) {}

  void check_input(size_t index, const Shape& shape, const Plan& plan) const override {
    if (index == kW) expect_shape("W", shape, weight_shape_);
    if (index == kB) expect_shape("B", shape, {plan.y.back()});
    if (index >= first_operand()) {
      const Operand& operand = operands[index];
      expect_shape(operand.name.c_str(), shape, operand.batched ? plan.y : Shape{plan.y.back()});
    } else if (index == kZ) {
      expect_shape("Z", shape, plan.y);
    }
  }

  void prepare_cpu(size_t index, const Tensor& constant) override {
    if (index != kW) return;
    expect_shape("W", constant.shape, weight_shape_);
    packed_.emplace(problem_, constant.data, cpu::serial_for);
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    std::optional<CpuKernel> packed_now;
    const CpuKernel& kernel =
        packed_ ? *packed_ : packed_now.emplace(problem_, inputs[kW].data, parallel_for);
    run_with_epilogue(kernel, plan.geometry, inputs[kX].data, inputs, y[0], parallel_for);
  }

  // As a product of one column of zeros with one row of zeros.
  void finish_empty_sums(const Plan& plan, std::span<const Tensor> inputs, void* y) const override {
    const int64_t channels = plan.y.back(), pixels = element_count(plan.y) / channels;
    const std::vector<float> zeros(std::max(pixels, channels));
    const ConvProblem product{dtype, 1, channels, 1, {}, epilogue};
    run_with_epilogue(cpu::Conv(product, zeros.data(), cpu::serial_for), {.batch = pixels},
                      zeros.data(), inputs, y, cpu::serial_for);
  }

 private:
  // The place of the expression's first operand.
  size_t first_operand() const { return operands.size() - epilogue.operands.size(); }

  void run_with_epilogue(const auto& kernel, const Geometry& geometry, const void* x,
                         std::span<const Tensor> inputs, void* y,
                         const cpu::ParallelFor& parallel_for) const {
    std::array<const void*, kMaxOperands> addresses;
    std::ranges::transform(inputs.subspan(first_operand()), addresses.begin(), &Tensor::data);
    const cpu::EpilogueInputs rest{has_bias_ ? static_cast<const float*>(inputs[kB].data) : nullptr,
                                   epilogue.residual ? inputs[kZ].data : nullptr,
                                   {addresses.data(), epilogue.operands.size()}};
    kernel.run(geometry, x, rest, y, parallel_for);
  }

  bool has_bias_;
  std::optional<CpuKernel> packed_;
};

class Conv : public WeightedOp<cpu::Conv> {
 public:
  using WeightedOp::WeightedOp;

  Plan plan_for(const Shape& x) const override { return forward_plan(x); }
};

class Gemm : public WeightedOp<cpu::Conv> {
 public:
  explicit Gemm(Attributes& attributes) : WeightedOp(attributes, Form::gemm) {}

  Plan plan_for(const Shape& x) const override { return multiply_rows(problem_, x); }
};

class ConvTranspose : public WeightedOp<cpu::BackwardData> {
 public:
  ConvTranspose(Attributes& attributes, Form form)
      : WeightedOp(attributes, form),
        transposition_(read_transposition(attributes, problem_.window)) {}

  Plan plan_for(const Shape& x) const override {
    return slide_back(problem_.window, transposition_, x, problem_.out_channels,
                      problem_.in_channels);
  }

 private:
  Transposition transposition_;
};

class GradData : public WeightedOp<cpu::BackwardData> {
 public:
  explicit GradData(Attributes& attributes) : WeightedOp(attributes, Form::gradient) {
    x_index = 2;
  }

  Plan plan_for(const Shape& x) const override {
    check_image_is_not_empty("X", x);
    Plan plan{x, forward_plan(x).geometry};
    plan.y.back() = problem_.in_channels;
    return plan;
  }

  void check_input(size_t index, const Shape& shape, const Plan& plan) const override {
    if (index == kDy) check_dy(shape, plan.geometry);
    if (index == kW) expect_shape("W", shape, weight_shape_);
  }
};

class GradWeight : public ConvOp {
 public:
  explicit GradWeight(Attributes& attributes) : ConvOp(attributes, Form::gradient) { x_index = 1; }

  Plan plan_for(const Shape& x) const override {
    check_image_is_not_empty("X", x);
    return {weight_shape_, forward_plan(x).geometry};
  }

  void check_input(size_t, const Shape& dy, const Plan& plan) const override {
    check_dy(dy, plan.geometry);
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::weight_gradient(problem_, plan.geometry, inputs[kDy].data, inputs[x_index].data, y[0],
                         parallel_for);
  }
};

class GradBias : public ChannelSumOp {
 public:
  using ChannelSumOp::ChannelSumOp;

  Plan plan_for(const Shape& dy) const override {
    check_images("dY", dy);
    return {{channels_}, {.batch = dy[0], .in = image_of(dy), .out = image_of(dy)}};
  }

  void run_cpu(const Plan& plan, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::bias_gradient(dtype, plan.geometry.batch * volume(plan.geometry.out), channels_,
                       inputs[kDy].data, y[0], parallel_for);
  }
};

}  // namespace

extern const CreateOp kCkConv = make_op<Conv, Form::plain>;
extern const CreateOp kCkConvAdd = make_op<Conv, Form::with_residual>;
extern const CreateOp kCkGemm = make_op<Gemm>;
extern const CreateOp kCkConvTranspose = make_op<ConvTranspose, Form::plain>;
extern const CreateOp kCkConvTransposeAdd = make_op<ConvTranspose, Form::with_residual>;
extern const CreateOp kCkConvGradData = make_op<GradData>;
extern const CreateOp kCkConvGradWeight = make_op<GradWeight>;
extern const CreateOp kCkConvGradBias = make_op<GradBias>;

}  // namespace ckconv::ort
