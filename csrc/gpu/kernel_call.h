// One launch of a kernel, as a driver takes it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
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

// Tells the simulator that the pointer at `offset` among the arguments leads to so many bytes.
struct DeclaredTensor {
  DeclaredTensor() = default;
  DeclaredTensor(std::string_view tensor, uint64_t at, uint64_t size) : offset(at), bytes(size) {
    tensor.copy(name, sizeof name - 1);
  }

  char name[16] = {};  // By value, since a replay may outlive the op.
  uint64_t offset = 0;
  uint64_t bytes = 0;

  bool operator==(const DeclaredTensor&) const = default;
};

// The simulator's own key in a launch's `extra`.
constexpr uintptr_t kDeclaredTensors = 0x5173;

struct KernelCall : KernelShape {
  std::span<const std::byte> arguments;  // As the fields of a C struct.
  // Empty for a real GPU. Otherwise the last has no name.
  std::span<const DeclaredTensor> tensors = {};
};

// One that owns its arguments.
struct StoredCall {
  explicit StoredCall(const KernelCall& call)
      : shape(call),
        arguments(call.arguments.begin(), call.arguments.end()),
        tensors(call.tensors.begin(), call.tensors.end()) {}

  KernelCall call() const { return {shape, arguments, tensors}; }

  KernelShape shape;
  std::vector<std::byte> arguments;
  std::vector<DeclaredTensor> tensors;
};

}  // namespace ckconv::gpu
