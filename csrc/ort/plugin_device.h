// A GPU as the plugin provider shows it to the runtime: memory, a stream and copies.
#pragma once

#include "gpu/device.h"
#include "gpu/memory_pool.h"
#include "ort/plugin_abi.h"

namespace ckconv::ort {

// Lives as long as the process, since a tensor may outlive its session and the runtime's
// environment. So each of the interfaces here is released by doing nothing.
class PluginDevice : public Allocator, public SyncStreamImpl, private SyncNotificationImpl {
 public:
  PluginDevice(const gpu::Driver& driver, int index);

  gpu::Device& device() const { return device_; }
  const OrtHardwareDevice* hardware() const { return hardware_; }
  const OrtMemoryInfo* memory_info() const { return memory_info_; }

  // Between this device and the host, or on it. The copy has finished on return, because the
  // runtime may free a host tensor at once.
  void copy(const OrtValue* from, OrtValue* to) const;

  void release_idle_memory() noexcept;

 private:
  void set_up_allocator();
  void set_up_stream();

  gpu::Device& device_;
  gpu::MemoryPool pool_;
  OrtHardwareDevice* hardware_ = nullptr;
  OrtMemoryInfo* memory_info_ = nullptr;
};

bool is_on_host(const OrtMemoryDevice* memory);

}  // namespace ckconv::ort
