// One launch of a kernel, as a driver takes it.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "gpu/driver_abi.h"

namespace ckconv::gpu {

using Grid = std::array<unsigned, 3>;

struct KernelShape {
  Function function;
  Grid grid;
  unsigned threads;
  unsigned shared_bytes;
  // It may start before the kernel ahead of it has ended, since it waits for that one itself.
  bool overlaps;

  bool operator==(const KernelShape&) const = default;
};

struct KernelCall : KernelShape {
  std::span<const std::byte> arguments;  // As the fields of a C struct.
};

// One that owns its arguments.
struct StoredCall {
  explicit StoredCall(const KernelCall& call)
      : shape(call), arguments(call.arguments.begin(), call.arguments.end()) {}

  KernelCall call() const { return {shape, arguments}; }

  KernelShape shape;
  std::vector<std::byte> arguments;
};

}  // namespace ckconv::gpu
