// Keeps what a direct sum would give a weight gradient, which has no weights to look at.
#pragma once

#include <span>

#include "core/problem.h"
#include "cpu/kernels.h"

namespace ckconv::cpu {

// Those of a convolution with one group.
struct GradientOperands {
  const ConvProblem& problem;
  const Geometry& geometry;
  const void* dy;
  const void* x;
};

// Whether dY masks a pixel, or both operands have a channel of fixed-point numbers.
bool has_structure(const GradientOperands& operands, const ParallelFor& parallel_for);

// Sums directly each element of dW that is below its filter's `noise`, unless its terms have both
// signs. Returns false if that takes so long that all of dW should be summed directly.
bool restore_signs_and_zeros(const GradientOperands& operands, std::span<const float> noise,
                             void* dw, const ParallelFor& parallel_for);

}  // namespace ckconv::cpu
