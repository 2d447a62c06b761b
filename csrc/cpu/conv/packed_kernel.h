// What a convolution and each phase of its backward data run on.
#pragma once

#include <optional>
#include <variant>

#include "cpu/conv/dense.h"
#include "cpu/conv/depthwise.h"
#include "cpu/conv/fused_epilogue.h"
#include "cpu/conv/pointwise.h"
#include "cpu/conv/sliding.h"

namespace ckconv::cpu {

using PackedKernel = std::variant<DenseConv, Depthwise, SlidingConv, Pointwise>;

// `fused` holds what the result refers to.
inline Output output_of(const ConvProblem& problem, const EpilogueInputs& inputs, void* y,
                        std::optional<FusedEpilogue>& fused) {
  if (!problem.epilogue.expression.empty()) fused.emplace(problem, inputs, y);
  return {.dtype = problem.dtype,
          .y = y,
          .residual = problem.epilogue.residual ? inputs.residual : nullptr,
          .bias = inputs.bias,
          .clamp_min = problem.epilogue.clamp_min,
          .clamp_max = problem.epilogue.clamp_max,
          .fused = fused ? &*fused : nullptr};
}

}  // namespace ckconv::cpu
