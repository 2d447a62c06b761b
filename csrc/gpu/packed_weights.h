// An op's weights in the order that one of its kernels wants.
#pragma once

#include <map>

#include "gpu/scratch.h"

namespace ckconv::gpu {

// Each stream has its own copy, so none waits for another.
class PackedWeights {
 public:
  PackedWeights(Device& device, bool constant)
      : driver_(device.driver()), memory_(device), constant_(constant) {}

  // Hold this from `get` until the op's last launch is queued.
  std::mutex& turn() { return memory_.turn(); }

  // Calls pack(address) unless the copy is still that which `packer` made.
  template <class Pack>
  void* get(Stream stream, size_t bytes, Function packer, const Pack& pack) {
    Copy& copy = copies_[stream];
    if (constant_ && copy.packer == packer && copy.bytes == bytes) return copy.address;
    copy = {};
    void* address = memory_.reserve(stream, bytes);
    pack(address);
    // A captured launch runs only with the host's graph, if ever.
    if (constant_ && !driver_.may_be_captured(stream)) copy = {packer, bytes, address};
    return address;
  }

 private:
  struct Copy {
    Function packer = nullptr;
    size_t bytes = 0;
    void* address = nullptr;
  };

  const Driver& driver_;
  Scratch memory_;
  const bool constant_;
  std::map<Stream, Copy> copies_;
};

}  // namespace ckconv::gpu
