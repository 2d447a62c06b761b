#include "ort/plugin/stream.h"

#include "ort/host.h"

namespace ckconv::ort {

PluginStream::PluginStream(gpu::Device& device, gpu::MemoryPool& pool,
                           const OrtMemoryInfo* memory_info, std::optional<gpu::Stream> callers)
    : SyncStreamImpl{},
      SyncNotificationImpl{},
      device_(device),
      pool_(pool),
      allocator_(device, pool, memory_info, PluginAllocator::Use::on_one_stream),
      callers_(callers) {
  set_up_stream();
}

void PluginStream::open() const {
  if (callers_) device_.borrow(*callers_);
}

void PluginStream::close() const noexcept {
  if (callers_) device_.give_back(*callers_);
  or_null([&] {
    pool_.trim();
    return nullptr;
  });
}

void PluginStream::begin_run(bool may_replay) const {
  if (!callers_) device_.begin_run(may_replay);
}

void PluginStream::end_run() const {
  if (!callers_) device_.end_run();
}

void PluginStream::set_up_stream() {
  static constexpr auto stream_of = [](auto* self) -> const PluginStream& {
    return *static_cast<PluginStream*>(self);
  };
  static constexpr auto synchronize = [](auto* self) {
    return guarded([&] { stream_of(self).wait(); });
  };
  static constexpr auto succeed = [](auto*) -> OrtStatus* { return nullptr; };

  SyncStreamImpl::ort_version_supported = kPluginApiVersion;
  SyncStreamImpl::Release = [](SyncStreamImpl*) {};
  GetHandle = [](SyncStreamImpl* self) {
    return or_null([&] { return stream_of(self).handle(); });
  };
  CreateNotification = [](SyncStreamImpl* self, SyncNotificationImpl** notification) -> OrtStatus* {
    *notification = static_cast<PluginStream*>(self);
    return nullptr;
  };
  Flush = synchronize;
  OnSessionRunEnd = succeed;

  // A session has one stream, so a notification needs no event: whoever is not on it waits for it.
  SyncNotificationImpl::ort_version_supported = kPluginApiVersion;
  SyncNotificationImpl::Release = [](SyncNotificationImpl*) {};
  Activate = succeed;
  WaitOnHost = synchronize;
  WaitOnDevice = [](SyncNotificationImpl* self, OrtSyncStream* consumer) {
    return guarded([&] {
      const PluginStream& stream = stream_of(self);
      if (consumer == nullptr || api::SyncStream_GetHandle(consumer) != stream.handle())
        stream.wait();
    });
  };
}

}  // namespace ckconv::ort
