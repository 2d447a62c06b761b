#include "gpu/scratch.h"

#include <exception>
#include <utility>

namespace ckconv::gpu {

Scratch::~Scratch() {
  try {
    for (const auto& [stream, block] : blocks_) {
      const Device::Scope scope(device_);
      if (block.address != nullptr) device_.driver().free(block.address);
    }
  } catch (const std::exception&) {
    // The driver has shut down, and the memory went with it.
  }
}

void* Scratch::reserve(Stream stream, size_t bytes) {
  Block& block = blocks_[stream];
  if (block.bytes >= bytes) return block.address;
  const Driver& driver = device_.driver();
  if (block.address != nullptr) {
    device_.wait_for(stream);
    driver.check(driver.free(std::exchange(block, {}).address), "free scratch memory");
  }
  void* address = nullptr;
  driver.check(driver.allocate(&address, bytes), "allocate scratch memory");
  block = {address, bytes};
  return address;
}

}  // namespace ckconv::gpu
