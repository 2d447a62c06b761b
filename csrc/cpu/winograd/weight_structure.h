// Tells weights that were designed from weights that look learned.
//
// A direct sum keeps signs, zeros and whole numbers, and ignores what meets a zero. Winograd's
// forms spread rounding noise over a tile, which is harmless only where no such property exists.
#pragma once

#include <vector>

#include "core/problem.h"
#include "cpu/conv/panels.h"
#include "cpu/kernels.h"

namespace ckconv::cpu {

// For each group, in order, the filters with a property that random reals would not have.
using FilterLists = std::vector<std::vector<int64_t>>;
FilterLists find_structured_filters(const ConvProblem& problem, const Panels& weights,
                                    const ParallelFor& parallel_for);

}  // namespace ckconv::cpu
