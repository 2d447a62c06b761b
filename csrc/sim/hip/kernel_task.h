// A kernel's launch as work for a stream or a graph.
#pragma once

#include <array>

#include "sim/hip/runtime.h"

namespace ckconv::sim {

// hipKernelNodeParams
struct KernelRequest {
  std::array<u32, 3> block;
  void** extra;
  void* function;
  std::array<u32, 3> grid;
  void** arguments;
  u32 dynamic_lds_bytes;
};

// Checks the request, and copies its arguments.
Task kernel_task(Runtime& runtime, const KernelRequest& request, const Target& target);

}  // namespace ckconv::sim
