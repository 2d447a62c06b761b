// What a convolution and each phase of its backward data run on.
#pragma once

#include <variant>

#include "cpu/depthwise.h"
#include "cpu/implicit_gemm.h"

namespace ckconv::cpu {

using PackedKernel = std::variant<ImplicitGemm, Depthwise>;

inline Output output_of(const ConvProblem& problem, const float* bias, const void* residual,
                        void* y) {
  return {.dtype = problem.dtype,
          .y = y,
          .residual = problem.epilogue.residual ? residual : nullptr,
          .bias = bias,
          .clamp_min = problem.epilogue.clamp_min,
          .clamp_max = problem.epilogue.clamp_max};
}

}  // namespace ckconv::cpu
