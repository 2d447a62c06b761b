// A GPU's memory pool as the plugin provider shows it to the runtime.
#pragma once

#include "gpu/memory_pool.h"
#include "ort/plugin/abi.h"

namespace ckconv::ort {

// A freed block may still be in use by queued work, so it goes only to the allocator that freed it.
class PluginAllocator : public Allocator {
 public:
  enum class Use {
    on_one_stream,  // The stream's order makes reuse safe.
    anywhere,       // Handing out a block waits for the work on all our streams.
  };

  PluginAllocator(gpu::Device& device, gpu::MemoryPool& pool, const OrtMemoryInfo* memory_info,
                  Use use);

 private:
  void* allocate(size_t bytes);

  gpu::Device& device_;
  gpu::MemoryPool& pool_;
  const OrtMemoryInfo* memory_info_;
  Use use_;
};

// For the callbacks that have no way to report a failure. The first use of the null result does.
template <class Body>
void* or_null(Body&& body) noexcept {
  try {
    return body();
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace ckconv::ort
