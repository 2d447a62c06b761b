#include "ort/plugin_device.h"

#include "ort/host.h"

namespace ckconv::ort {
namespace {

// For the callbacks that have no way to report a failure. The first use of the null result does.
template <class Body>
void* or_null(Body&& body) noexcept {
  try {
    return body();
  } catch (const std::exception&) {
    return nullptr;
  }
}

}  // namespace

bool is_on_host(const OrtMemoryDevice* memory) {
  return ep_api::MemoryDevice_GetDeviceType(memory) == kCpuMemoryDevice;
}

PluginDevice::PluginDevice(const gpu::Driver& driver, int index)
    : Allocator{},
      SyncStreamImpl{},
      SyncNotificationImpl{},
      device_(gpu::Device::get(driver, index)),
      pool_(device_) {
  // The runtime's own discovery can miss a GPU, so the driver's list is the one that counts.
  OrtKeyValuePairs* metadata = nullptr;
  api::CreateKeyValuePairs(&metadata);
  const Owned<OrtKeyValuePairs, api::ReleaseKeyValuePairs> owner(metadata);
  // The runtime's selection policies put a discrete GPU first.
  api::AddKeyValuePair(metadata, "Discrete", device_.simulated() ? "0" : "1");
  check(ep_api::CreateHardwareDevice(kGpuHardware, driver.vendor_id, index, driver.kind.c_str(),
                                     metadata, &hardware_));
  check(api::CreateMemoryInfo_V2("CkConv", kGpuMemoryDevice, driver.vendor_id, index,
                                 kDeviceOnlyMemory, 0, kDeviceAllocator, &memory_info_));
  set_up_allocator();
  set_up_stream();
}

void PluginDevice::set_up_allocator() {
  version = kPluginApiVersion;
  Alloc = Reserve = [](Allocator* self, size_t bytes) {
    return or_null([&] { return static_cast<PluginDevice*>(self)->pool_.allocate(bytes); });
  };
  Free = [](Allocator* self, void* address) {
    or_null([&] {
      static_cast<PluginDevice*>(self)->pool_.free(address);
      return nullptr;
    });
  };
  Info = [](const Allocator* self) {
    return static_cast<const PluginDevice*>(self)->memory_info();
  };
}

void PluginDevice::set_up_stream() {
  static constexpr auto device_of = [](auto* self) -> gpu::Device& {
    return static_cast<PluginDevice*>(self)->device_;
  };
  static constexpr auto synchronize = [](auto* self) {
    return guarded([&] { device_of(self).synchronize(); });
  };
  static constexpr auto succeed = [](auto*) -> OrtStatus* { return nullptr; };

  SyncStreamImpl::ort_version_supported = kPluginApiVersion;
  SyncStreamImpl::Release = [](SyncStreamImpl*) {};
  GetHandle = [](SyncStreamImpl* self) {
    return or_null([&] { return device_of(self).stream(); });
  };
  CreateNotification = [](SyncStreamImpl* self, SyncNotificationImpl** notification) -> OrtStatus* {
    *notification = static_cast<PluginDevice*>(self);
    return nullptr;
  };
  Flush = synchronize;
  OnSessionRunEnd = succeed;

  // With one stream a notification needs no event: whoever is not on that stream waits for it all.
  SyncNotificationImpl::ort_version_supported = kPluginApiVersion;
  SyncNotificationImpl::Release = [](SyncNotificationImpl*) {};
  Activate = succeed;
  WaitOnHost = synchronize;
  WaitOnDevice = [](SyncNotificationImpl* self, OrtSyncStream* consumer) {
    return guarded([&] {
      gpu::Device& device = device_of(self);
      if (consumer == nullptr || api::SyncStream_GetHandle(consumer) != device.stream())
        device.synchronize();
    });
  };
}

void PluginDevice::copy(const OrtValue* from, OrtValue* to) const {
  size_t bytes = 0, room = 0;
  check(api::GetTensorSizeInBytes(from, &bytes));
  check(api::GetTensorSizeInBytes(to, &room));
  if (bytes != room) {
    throw std::invalid_argument("cannot copy " + std::to_string(bytes) + " bytes to a tensor of " +
                                std::to_string(room));
  }
  if (bytes == 0) return;
  const gpu::Stream stream = device_.stream();
  void* source = data_of(from);
  void* destination = data_of(to);
  if (source == nullptr || destination == nullptr) {
    throw std::runtime_error(device_.spec() + " is out of memory for a tensor of " +
                             std::to_string(bytes) + " bytes");
  }
  const auto direction = is_on_host(ep_api::Value_GetMemoryDevice(from)) ? gpu::Direction::to_device
                         : is_on_host(ep_api::Value_GetMemoryDevice(to))
                             ? gpu::Direction::to_host
                             : gpu::Direction::on_device;
  device_.copy(direction, destination, source, bytes, stream);
  device_.synchronize();
}

void PluginDevice::release_idle_memory() noexcept {
  or_null([&] {
    pool_.trim();
    return nullptr;
  });
}

}  // namespace ckconv::ort
