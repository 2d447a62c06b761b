// Cuts the output of a channel-wise op into runs of pixels, so that no inner loop meets padding.
#pragma once

#include <functional>

#include "core/problem.h"
#include "cpu/conv/operands.h"
#include "cpu/kernels.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

// Calls `kernel` on runs that cover every output pixel once, from several threads. `channels` is
// the number of sums at each pixel.
void for_each_window_run(const Window& window, const Geometry& geometry, DType dtype,
                         int64_t in_channels, int64_t channels, const void* x,
                         const Placement& placement, const ParallelFor& parallel_for,
                         const std::function<void(const WindowRun&)>& kernel);

}  // namespace ckconv::cpu
