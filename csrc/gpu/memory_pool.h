// Device memory that is kept for reuse, since the drivers' own calls are slow and wait for the GPU.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <unordered_map>

#include "gpu/device.h"

namespace ckconv::gpu {

// A freed block is handed out again at once, but only to the same user, whose work is all on one
// stream. The pool grows only while its idle blocks total at most twice the most that was ever in
// use (or 16 MiB).
class MemoryPool {
 public:
  using User = const void*;

  explicit MemoryPool(Device& device) : device_(device) {}

  // Throws where the device has no room, even with every idle block given back.
  void* allocate(size_t bytes, User user);
  void free(void* address);
  // Gives every idle block back to the driver.
  void trim();

 private:
  struct Kind {
    User user;
    size_t bytes;
    auto operator<=>(const Kind&) const = default;
  };
  // Ordered by address too, so that a run gets the same blocks as the last, and can be replayed.
  using Block = std::pair<Kind, void*>;

  void* take_idle(const Kind& wanted);
  void* take_fresh(const Kind& wanted);
  void mark_in_use(void* address, const Kind& kind);
  void release_oldest_down_to(size_t idle_bytes);

  Device& device_;
  std::mutex mutex_;
  std::unordered_map<void*, Kind> in_use_;
  std::map<Block, uint64_t> idle_;  // With when it was freed.
  size_t bytes_in_use_ = 0;
  size_t peak_bytes_in_use_ = 0;
  size_t idle_bytes_ = 0;
  uint64_t frees_ = 0;
};

}  // namespace ckconv::gpu
