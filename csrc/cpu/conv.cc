#include <variant>

#include "cpu/depthwise.h"
#include "cpu/implicit_gemm.h"
#include "cpu/kernels.h"

namespace ckconv::cpu {
namespace {

using Kernel = std::variant<ImplicitGemm, Depthwise>;

Kernel choose_kernel(const ConvProblem& problem, const void* weights) {
  if (problem.groups > 1 && problem.groups == problem.in_channels) {
    return Depthwise(problem, weights);
  }
  return ImplicitGemm(problem, weights);
}

}  // namespace

struct Conv::Packed {
  ConvProblem problem;
  Kernel kernel;
};

Conv::Conv(const ConvProblem& problem, const void* weights)
    : packed_(new Packed{problem, choose_kernel(problem, weights)}) {}

Conv::~Conv() = default;

void Conv::run(const Geometry& geometry, const void* x, const float* bias, const void* residual,
               void* y, const ParallelFor& parallel_for) const {
  const Epilogue& epilogue = packed_->problem.epilogue;
  const Output output{.dtype = packed_->problem.dtype,
                      .y = y,
                      .residual = epilogue.residual ? residual : nullptr,
                      .bias = bias,
                      .clamp_min = epilogue.clamp_min,
                      .clamp_max = epilogue.clamp_max};
  std::visit([&](const auto& kernel) { kernel.run(geometry, x, output, parallel_for); },
             packed_->kernel);
}

}  // namespace ckconv::cpu
