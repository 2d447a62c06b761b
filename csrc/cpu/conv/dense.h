// A dense or grouped convolution: by the direct sum or by a Winograd form, whichever costs least.
// Filters with structure always take the direct sum.
#pragma once

#include <memory>

#include "core/problem.h"
#include "cpu/conv/operands.h"
#include "cpu/kernels.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

class DenseConv {
 public:
  DenseConv(const ConvProblem& problem, const ReadWeights& read_weights,
            const ParallelFor& parallel_for);

  void run(const Geometry& geometry, const void* x, const Output& output,
           const Placement& placement, const ParallelFor& parallel_for) const;

 private:
  struct Methods;
  std::shared_ptr<Methods> methods_;
};

}  // namespace ckconv::cpu
