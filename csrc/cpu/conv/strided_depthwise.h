// The depthwise weight gradient of tensors that are read as they lie.
#pragma once

#include "core/problem.h"
#include "cpu/kernels.h"

namespace ckconv::cpu {

// Strides count elements, and may be zero or negative.
struct StridedImages {
  const void* first;
  int64_t image;
  Dims pixel;
  int64_t group;
  int64_t channel;  // Within a group.
};

// For one input channel a group. `dw` is dense.
void strided_depthwise_gradient(const ConvProblem& problem, const Geometry& geometry,
                                const StridedImages& dy, const StridedImages& x, void* dw,
                                const ParallelFor& parallel_for);

}  // namespace ckconv::cpu
