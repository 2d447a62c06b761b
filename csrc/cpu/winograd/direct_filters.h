// Some filters of a layer that are summed directly, while the others take a Winograd form.
#pragma once

#include "core/problem.h"
#include "cpu/conv/implicit_gemm.h"
#include "cpu/conv/panels.h"
#include "cpu/winograd/weight_structure.h"

namespace ckconv::cpu {

class DirectFilters {
 public:
  // The sums of one run, before the epilogue.
  class Sums {
   public:
    // Writes over those of these filters in `row`, which holds one pixel's from `column` on.
    void replace(int64_t pixel, int64_t group, int64_t column, int64_t columns, float* row) const;

   private:
    friend DirectFilters;
    Sums(const DirectFilters& owner, int64_t pixels);

    const DirectFilters& owner_;
    AlignedFloats floats_;
  };

  // Copies the listed filters, of which there is at least one.
  DirectFilters(const ConvProblem& problem, const Panels& weights, FilterLists filters,
                const ParallelFor& parallel_for);

  double cost(const Geometry& geometry) const { return direct_.cost(geometry); }
  Sums sum(const Geometry& geometry, const void* x, const ParallelFor& parallel_for) const;

 private:
  const FilterLists filters_;
  const ConvProblem problem_;  // Each group has room for the longest list.
  const Panels weights_;
  const ImplicitGemm direct_;
};

}  // namespace ckconv::cpu
