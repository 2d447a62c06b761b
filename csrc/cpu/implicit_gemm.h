// A dense or grouped convolution as a matrix product: output pixels by output channels.
#pragma once

#include "core/problem.h"
#include "cpu/buffers.h"
#include "cpu/kernels.h"
#include "cpu/operands.h"
#include "cpu/patches.h"
#include "cpu/vector_path.h"

namespace ckconv::cpu {

class ImplicitGemm {
 public:
  ImplicitGemm(const ConvProblem& problem, const ReadWeights& read_weights,
               const ParallelFor& parallel_for);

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

  Extent task_size(int64_t pixels) const;
  void run_task(const Geometry& geometry, const void* x, const Output& output,
                const Placement& placement, const Extent& begin, const Extent& end,
                Workspace& workspace) const;
  int64_t padded_width(int64_t column) const;
  float* panel(int64_t group, const Chunk& chunk, int64_t column) const;

  const VectorPath& path_;
  ConvProblem problem_;
  Reduction reduction_;
  int64_t columns_;  // Output channels in a group.
  int64_t padded_columns_;
  AlignedFloats weights_;  // [group][chunk][panel][the chunk's depth][the panel's padded width]
};

}  // namespace ckconv::cpu
