// A GPU as the plugin provider shows it to the runtime: memory, streams and copies.
#pragma once

#include <map>
#include <mutex>
#include <optional>

#include "ort/plugin/stream.h"

namespace ckconv::ort {

// Lives as long as the process, as its streams must.
class PluginDevice {
 public:
  PluginDevice(const gpu::Driver& driver, int index);

  gpu::Device& device() const { return device_; }
  const OrtHardwareDevice* hardware() const { return hardware_; }
  const OrtMemoryInfo* memory_info() const { return memory_info_; }
  // For tensors made outside a session, and for sessions that use the environment's allocators.
  Allocator& shared_allocator() { return shared_allocator_; }
  // A caller's stream, or else the device's own.
  PluginStream& stream(std::optional<gpu::Stream> callers = std::nullopt);

  // Between this device and the host, or on it; in the order of `on`, or else after all our work.
  // The copy has finished on return, because the runtime may free a host tensor at once.
  void copy(const OrtValue* from, OrtValue* to, std::optional<gpu::Stream> on) const;

 private:
  gpu::Device& device_;
  gpu::MemoryPool pool_;
  const OrtHardwareDevice* hardware_;
  const OrtMemoryInfo* memory_info_;
  PluginAllocator shared_allocator_;
  std::mutex mutex_;
  std::map<std::optional<gpu::Stream>, PluginStream> streams_;
};

bool is_on_host(const OrtMemoryDevice* memory);

}  // namespace ckconv::ort
