// The library's entry points: those that ONNX Runtime looks up, then those of ckconv_ort.runtime.
#include <algorithm>

#include "cpu/kernels.h"
#include "gpu/counters.h"
#include "gpu/device.h"
#include "gpu/library.h"
#include "ort/domain.h"
#include "ort/failure.h"
#include "ort/host.h"
#include "ort/plugin/factory.h"

using namespace ckconv;

#pragma GCC visibility push(default)
extern "C" {

OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const ort::ApiBase* base) {
  return ort::guarded([&] {
    ort::connect(*base, ort::kCustomOpApiVersion);
    ort::register_custom_ops(options);
  });
}

OrtStatus* CreateEpFactories(const char* registration_name, const ort::ApiBase* base,
                             const OrtLogger*, ort::EpFactory** factories, size_t room,
                             size_t* count) {
  return ort::guarded([&] {
    const auto made = ort::plugin_factories(*base, registration_name);
    *count = std::min(room, made.size());
    std::copy_n(made.begin(), *count, factories);
  });
}

OrtStatus* ReleaseEpFactory(ort::EpFactory*) { return nullptr; }

const char* ckconvCpuVectorPath(const char** path) {
  return failure_of([&] { *path = cpu::vector_path(); });
}

// Counter number `index`, or a null name past the last.
const char* ckconvCounter(size_t index, uint64_t* value) {
  if (index >= gpu::kCounterNames.size()) return nullptr;
  *value = gpu::counters[index];
  return gpu::kCounterNames[index];
}

const char* ckconvPreferHip(const char* path) {
  return failure_of([&] { gpu::prefer_hip(path); });
}

const char* ckconvDeviceCount(const char* kind, int* count) {
  return failure_of([&] { *count = static_cast<int>(gpu::driver(kind).devices().size()); });
}

const char* ckconvDescribeDevice(const char* kind, int index, const char** name,
                                 const char** target, int* compute_units, uint32_t* vendor_id,
                                 bool* integrated) {
  return failure_of([&] {
    const gpu::Driver& driver = gpu::driver(kind);
    const gpu::DeviceInfo& device = driver.devices().at(index);
    *name = device.name.c_str();
    *target = device.target.c_str();
    *compute_units = device.compute_units;
    *vendor_id = driver.vendor_id;
    *integrated = device.integrated;
  });
}

const char* ckconvAllocatePinned(const char* kind, int index, size_t bytes, void** address) {
  return failure_of(
      [&] { *address = gpu::Device::get(gpu::driver(kind), index).allocate_pinned(bytes); });
}

const char* ckconvFreePinned(const char* kind, int index, void* address) {
  return failure_of([&] { gpu::Device::get(gpu::driver(kind), index).free_pinned(address); });
}

}  // extern "C"
#pragma GCC visibility pop
