// A dense or grouped convolution as a matrix product: output pixels by output channels.
#pragma once

#include "core/problem.h"
#include "cpu/conv/operands.h"
#include "cpu/conv/panels.h"
#include "cpu/conv/patches.h"
#include "cpu/kernels.h"
#include "cpu/support/buffers.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

class ImplicitGemm {
 public:
  // Refers to both.
  ImplicitGemm(const ConvProblem& problem, const Panels& weights);

  // What one image of one group takes, in multiply-adds of a vector.
  double cost(const Geometry& geometry) const;

  void run(const Geometry& geometry, const void* x, const Output& output,
           const Placement& placement, const ParallelFor& parallel_for) const;

 private:
  // A box of the output, which one task computes from start to end.
  struct Extent {
    int64_t rows;
    int64_t groups;
    int64_t columns;  // Within each group.
  };
  struct Workspace;

  // The share of a plain product's time that dot products would take.
  double share_of_dots() const;
  Extent task_size(int64_t pixels) const;
  void run_task(const Geometry& geometry, const void* x, const Output& output,
                const Placement& placement, const Extent& begin, const Extent& end,
                Workspace& workspace) const;

  const VectorPath& path_;
  const ConvProblem& problem_;
  const Panels& weights_;
  Reduction reduction_;
  int64_t columns_;        // Output channels in a group.
  AlignedFloats filters_;  // [output channel][depth], only where dot products pay.
};

}  // namespace ckconv::cpu
