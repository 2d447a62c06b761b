// Device memory that the launches of one op hand to each other, such as partial sums.
#pragma once

#include <map>
#include <mutex>

#include "gpu/device.h"

namespace ckconv::gpu {

// One block for each stream, which every op on that stream uses in turn. The providers' allocators
// would not do: they may hand a freed block to another stream while kernels still read it.
class Scratch {
 public:
  explicit Scratch(Device& device) : device_(device) {}
  ~Scratch();

  // Hold this from `reserve` until the op's last launch is queued.
  std::mutex& turn() { return turn_; }
  // Needs a Device::Scope. The content survives unless the block has to grow.
  void* reserve(Stream stream, size_t bytes);

 private:
  struct Block {
    void* address = nullptr;
    size_t bytes = 0;
  };

  Device& device_;
  std::mutex turn_;
  std::map<Stream, Block> blocks_;
};

}  // namespace ckconv::gpu
