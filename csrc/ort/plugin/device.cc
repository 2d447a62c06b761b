#include "ort/plugin/device.h"

#include "ort/host.h"

namespace ckconv::ort {
namespace {

// The runtime's own discovery can miss a GPU, so the driver's list is the one that counts.
// None is marked "Discrete", which would rank us above providers that can run any model.
const OrtHardwareDevice* make_hardware(const gpu::Driver& driver, int index) {
  OrtHardwareDevice* hardware = nullptr;
  check(ep_api::CreateHardwareDevice(kGpuHardware, driver.vendor_id, index, driver.kind.c_str(),
                                     nullptr, &hardware));
  return hardware;
}

const OrtMemoryInfo* make_memory_info(const gpu::Driver& driver, int index) {
  OrtMemoryInfo* memory_info = nullptr;
  check(api::CreateMemoryInfo_V2("CkConv", kGpuMemoryDevice, driver.vendor_id, index,
                                 kDeviceOnlyMemory, 0, kDeviceAllocator, &memory_info));
  return memory_info;
}

}  // namespace

bool is_on_host(const OrtMemoryDevice* memory) {
  return ep_api::MemoryDevice_GetDeviceType(memory) == kCpuMemoryDevice;
}

PluginDevice::PluginDevice(const gpu::Driver& driver, int index)
    : device_(gpu::Device::get(driver, index)),
      pool_(device_),
      hardware_(make_hardware(driver, index)),
      memory_info_(make_memory_info(driver, index)),
      shared_allocator_(device_, pool_, memory_info_, PluginAllocator::Use::anywhere) {}

PluginStream& PluginDevice::stream(std::optional<gpu::Stream> callers) {
  const std::lock_guard lock(mutex_);
  return streams_.try_emplace(callers, device_, pool_, memory_info_, callers).first->second;
}

void PluginDevice::copy(const OrtValue* from, OrtValue* to, std::optional<gpu::Stream> on) const {
  size_t bytes = 0, room = 0;
  check(api::GetTensorSizeInBytes(from, &bytes));
  check(api::GetTensorSizeInBytes(to, &room));
  if (bytes != room) {
    throw std::invalid_argument("cannot copy " + std::to_string(bytes) + " bytes to a tensor of " +
                                std::to_string(room));
  }
  if (bytes == 0) return;
  const gpu::Stream stream = on ? *on : device_.stream();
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
  if (!on) device_.wait_for_borrowed();
  device_.copy(direction, destination, source, bytes, stream);
  device_.wait_for(stream);
}

}  // namespace ckconv::ort
