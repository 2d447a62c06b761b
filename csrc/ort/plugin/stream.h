// A stream as the plugin provider shows it to the runtime, with the allocator for work on it.
#pragma once

#include <optional>

#include "gpu/device.h"
#include "gpu/memory_pool.h"
#include "ort/plugin/allocator.h"

namespace ckconv::ort {

// Lives as long as the process, since a tensor may outlive its session and the runtime's
// environment. So each of the interfaces here is released by doing nothing.
class PluginStream : public SyncStreamImpl, private SyncNotificationImpl {
 public:
  // Without `callers`, it is the device's own stream.
  PluginStream(gpu::Device& device, gpu::MemoryPool& pool, const OrtMemoryInfo* memory_info,
               std::optional<gpu::Stream> callers);

  Allocator& allocator() { return allocator_; }
  gpu::Stream handle() const { return callers_ ? *callers_ : device_.stream(); }
  void wait() const { device_.wait_for(handle()); }

  // Around the life of a session that runs on it.
  void open() const;
  void close() const noexcept;
  // Around each of its runs. A caller's stream gets plain launches, which the caller can capture.
  void begin_run(bool may_replay) const;
  void end_run() const;

 private:
  void set_up_stream();

  gpu::Device& device_;
  gpu::MemoryPool& pool_;
  PluginAllocator allocator_;
  std::optional<gpu::Stream> callers_;
};

}  // namespace ckconv::ort
