// A convolution whose groups have one input channel, or one output channel as in its gradient.
#pragma once

#include <vector>

#include "core/problem.h"
#include "cpu/conv/operands.h"
#include "cpu/kernels.h"
#include "cpu/support/buffers.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

// With a single group, the dense kernels are the faster ones.
inline bool is_depthwise(const ConvProblem& problem) {
  return problem.groups > 1 && problem.groups == problem.in_channels;
}

// Each output's input channel, padded to whole vectors. Empty where there is no multiplier.
std::vector<int32_t> source_channels(const ConvProblem& problem);

class Depthwise {
 public:
  Depthwise(const ConvProblem& problem, const ReadWeights& read_weights);

  void run(const Geometry& geometry, const void* x, const Output& output,
           const Placement& placement, const ParallelFor& parallel_for) const;

 private:
  void run_in_pieces(WindowRun run, const DepthwiseFilter& filter, const Output& output) const;

  const VectorPath& path_;
  ConvProblem problem_;
  int64_t channels_;  // Of the input or the output, whichever has more.
  int64_t padded_channels_;
  AlignedFloats weights_;
  std::vector<int32_t> sources_;
};

}  // namespace ckconv::cpu
