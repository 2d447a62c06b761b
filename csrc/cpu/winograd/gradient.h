// The weight gradient by Winograd's forms: dY takes the place of the filter, and the taps that of
// the outputs.
#pragma once

#include "core/problem.h"
#include "cpu/kernels.h"

namespace ckconv::cpu {

// False if the direct sum is cheaper, the operands have structure, or the result is not trusted.
bool try_winograd_gradient(const ConvProblem& problem, const Geometry& geometry, const void* dy,
                           const void* x, void* dw, const ParallelFor& parallel_for);

}  // namespace ckconv::cpu
