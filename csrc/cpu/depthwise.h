// A convolution with one input channel in each group.
#pragma once

#include <vector>

#include "core/problem.h"
#include "cpu/buffers.h"
#include "cpu/kernels.h"
#include "cpu/vector_path.h"

namespace ckconv::cpu {

class Depthwise {
 public:
  Depthwise(const ConvProblem& problem, const void* weights);

  void run(const Geometry& geometry, const void* x, const Output& output,
           const ParallelFor& parallel_for) const;

 private:
  const VectorPath& path_;
  ConvProblem problem_;
  int64_t padded_channels_;
  AlignedFloats weights_;
  std::vector<int32_t> sources_;
};

}  // namespace ckconv::cpu
