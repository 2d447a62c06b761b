#include "ort/plugin/allocator.h"

#include "ort/host.h"

namespace ckconv::ort {

PluginAllocator::PluginAllocator(gpu::Device& device, gpu::MemoryPool& pool,
                                 const OrtMemoryInfo* memory_info, Use use)
    : Allocator{}, device_(device), pool_(pool), memory_info_(memory_info), use_(use) {
  version = kPluginApiVersion;
  Alloc = Reserve = [](Allocator* self, size_t bytes) {
    return or_null([&] { return static_cast<PluginAllocator*>(self)->allocate(bytes); });
  };
  Free = [](Allocator* self, void* address) {
    or_null([&] {
      static_cast<PluginAllocator*>(self)->pool_.free(address);
      return nullptr;
    });
  };
  Info = [](const Allocator* self) {
    return static_cast<const PluginAllocator*>(self)->memory_info_;
  };
  // The header lets this be null, but AllocatorGetStats calls it unchecked.
  GetStats = [](const Allocator*, OrtKeyValuePairs** statistics) {
    return guarded([&] { api::CreateKeyValuePairs(statistics); });
  };
}

void* PluginAllocator::allocate(size_t bytes) {
  void* address = pool_.allocate(bytes, this);
  try {
    if (use_ == Use::anywhere) device_.synchronize();
  } catch (const std::exception&) {
    pool_.free(address);
    throw;
  }
  return address;
}

}  // namespace ckconv::ort
