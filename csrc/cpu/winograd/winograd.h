// A dense or grouped convolution by one of Winograd's forms. A block of tiles is transformed, then
// multiplied at each point with one panel of weights after another, and transformed back.
#pragma once

#include <bit>
#include <optional>
#include <vector>

#include "core/problem.h"
#include "cpu/conv/operands.h"
#include "cpu/conv/panels.h"
#include "cpu/kernels.h"
#include "cpu/support/vector_path.h"
#include "cpu/winograd/direct_filters.h"
#include "cpu/winograd/lookahead.h"
#include "cpu/winograd/tiling.h"

namespace ckconv::cpu {

class Winograd {
 public:
  // What one image of one group takes, in multiply-adds of a vector. Infinite if it does not fit.
  static double cost(const ConvProblem& problem, const Geometry& geometry, const Cut& cut);

  // Refers to `problem` and `weights`.
  Winograd(const ConvProblem& problem, const Panels& weights, const Cut& cut,
           const ParallelFor& parallel_for);

  // `direct_sums` take the place of their filters' results.
  void run(const Geometry& geometry, const void* x,
           const std::optional<DirectFilters::Sums>& direct_sums, const Output& output,
           const Placement& placement, const ParallelFor& parallel_for) const;

 private:
  // The operands of one run.
  struct Run {
    uint64_t number;  // No other run in the process has it.
    const Geometry& geometry;
    const void* x;
    const std::optional<DirectFilters::Sums>& direct_sums;
    const Output& output;
    const Placement& placement;
    int64_t tiles;
    int64_t block_tiles;
    TensorLookahead tensors;
  };
  class Block;

  // So few tiles would take less time than storing the transformed weights.
  static bool suits_lines(const Cut& cut, int64_t tiles);

  TensorLookahead look_ahead(const Geometry& geometry, const void* x, const Output& output,
                             const Placement& placement, int64_t steps) const;
  // Blocks are counted group by group within each run of tiles.
  void run_task(const Run& run, int64_t block, int64_t first_panel, int64_t end_panel) const;

  // The first of some channels of a piece, in a panel of the packed weights.
  Grid taps_of(const Piece& piece, int64_t group, int64_t column, int64_t channel) const;
  void transform_weights(const Slab& slab, int64_t group, int64_t column, PointRows to) const;
  int64_t products_of(const Slab& slab) const { return points_ - std::popcount(slab.zero_points); }
  // The rows of a panel from point to point: an odd number, for the reason of `apart`.
  static int64_t point_rows(const Slab& slab) { return slab.depth() | 1; }

  const VectorPath& path_;
  const ConvProblem& problem_;
  const Panels& weights_;
  Cut cut_;
  const Transforms& transforms_;
  int64_t channels_;  // The inputs of a group.
  int64_t panels_;
  int64_t points_;
  std::vector<Piece> pieces_;
  std::vector<Slab> slabs_;
  // Small weights are kept transformed, each panel as [slab][point][`point_rows`].
  std::optional<Panels> transformed_;
};

}  // namespace ckconv::cpu
