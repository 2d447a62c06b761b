#include "gpu/memory_pool.h"

#include <algorithm>

namespace ckconv::gpu {
namespace {

constexpr size_t kAlwaysKeptBytes = size_t{16} << 20;

}  // namespace

void* MemoryPool::allocate(size_t bytes, User user) {
  if (bytes == 0) return nullptr;
  const std::lock_guard lock(mutex_);
  void* address = take_idle({user, bytes});
  return address != nullptr ? address : take_fresh({user, bytes});
}

void MemoryPool::free(void* address) {
  const std::lock_guard lock(mutex_);
  const auto block = in_use_.find(address);
  if (block == in_use_.end()) return;
  const size_t bytes = block->second.bytes;
  idle_.emplace(Block{block->second, address}, ++frees_);
  in_use_.erase(block);
  idle_bytes_ += bytes;
  bytes_in_use_ -= bytes;
}

void MemoryPool::trim() {
  const std::lock_guard lock(mutex_);
  release_oldest_down_to(0);
  peak_bytes_in_use_ = bytes_in_use_;
}

// The best fit, unless more than half of it would be wasted.
void* MemoryPool::take_idle(const Kind& wanted) {
  const auto block = idle_.lower_bound({wanted, nullptr});
  if (block == idle_.end()) return nullptr;
  const auto [kind, address] = block->first;
  if (kind.user != wanted.user || kind.bytes / 2 > wanted.bytes) return nullptr;
  mark_in_use(address, kind);
  idle_bytes_ -= kind.bytes;
  idle_.erase(block);
  return address;
}

// The size is not rounded up, so that a memory checker sees where the tensor ends.
void* MemoryPool::take_fresh(const Kind& wanted) {
  release_oldest_down_to(std::max(2 * peak_bytes_in_use_, kAlwaysKeptBytes));
  const Driver& driver = device_.driver();
  const Device::Scope scope(device_);
  void* address = nullptr;
  int code = driver.allocate(&address, wanted.bytes);
  if (code == kOutOfMemory) {
    release_oldest_down_to(0);
    code = driver.allocate(&address, wanted.bytes);
  }
  driver.check(code, "allocate memory");
  mark_in_use(address, wanted);
  return address;
}

void MemoryPool::mark_in_use(void* address, const Kind& kind) {
  in_use_.emplace(address, kind);
  bytes_in_use_ += kind.bytes;
  peak_bytes_in_use_ = std::max(peak_bytes_in_use_, bytes_in_use_);
}

void MemoryPool::release_oldest_down_to(size_t idle_bytes) {
  if (idle_bytes_ <= idle_bytes) return;
  device_.synchronize();  // Queued kernels may still use an idle block.
  const Driver& driver = device_.driver();
  const Device::Scope scope(device_);
  while (idle_bytes_ > idle_bytes) {
    const auto oldest =
        std::ranges::min_element(idle_, {}, [](const auto& block) { return block.second; });
    const auto [kind, address] = oldest->first;
    idle_bytes_ -= kind.bytes;
    idle_.erase(oldest);
    driver.check(driver.free(address), "free memory");
  }
}

}  // namespace ckconv::gpu
