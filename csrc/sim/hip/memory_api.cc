// HIP's calls that allocate, copy and fill memory.
#include <algorithm>
#include <vector>

#include "sim/hip/capture.h"
#include "sim/hip/runtime.h"

namespace ckconv::sim {
namespace {

// The values of hipMemcpyKind.
enum CopyKind { kHostToHost, kHostToDevice, kDeviceToHost, kDeviceToDevice, kInferred };
enum class Side { Host, Device, Either };

u64 free_bytes(const Runtime& runtime) {
  const u64 available = runtime.memory.available(current_target());
  return available - std::min(available, runtime.withheld_bytes);
}

Status allocate(void** pointer, size_t size, MemoryKind kind) {
  return guarded([&](Runtime& runtime) {
    refuse_unsafe_call(runtime, "allocate");
    output(pointer) = nullptr;
    if (size == 0) return;
    if (runtime.withheld_bytes > 0 && size > free_bytes(runtime)) {
      throw Error(Status::OutOfMemory, "the rest of the memory is withheld");
    }
    *pointer =
        reinterpret_cast<void*>(runtime.memory.allocate(size, kind, current_target()).address);
  });
}

// As in HIP, freeing waits for all work. Its callers are destructors that drop its status,
// so a fault in that work is kept for a later wait.
Status release(void* pointer, MemoryKind kind) {
  if (!pointer) return Status::Success;
  return guarded([&](Runtime& runtime) {
    refuse_unsafe_call(runtime, "free memory");
    const u64 address = reinterpret_cast<u64>(pointer);
    const Allocation* allocation = runtime.memory.find(address);
    if (!allocation || allocation->address != address || allocation->kind != kind) {
      throw Error(Status::InvalidValue, hex(address) + " is not the start of a live " +
                                            (kind == MemoryKind::Pinned ? "pinned" : "device") +
                                            " allocation");
    }
    for (Stream* stream : runtime.all_streams()) stream->finish_holding_fault();
    runtime.memory.release(address);
  });
}

// The host bytes behind one end of a copy. They outlive the copy, since freeing waits for it.
u8* resolve(const Memory& memory, const void* pointer, size_t size, Side side) {
  const u64 address = reinterpret_cast<u64>(pointer);
  const bool on_device = Memory::is_device_address(address);
  if (on_device && side == Side::Host) {
    throw Error(Status::InvalidValue,
                "the device pointer " + hex(address) + " is given as host memory");
  }
  const Allocation* allocation = memory.find(address);
  if (allocation && allocation->holds(address, size)) return allocation->at(address);
  if (allocation || on_device || side == Side::Device || !pointer) {
    throw Error(Status::InvalidValue, "a copy or fill of " + memory.describe_miss(address, size));
  }
  return static_cast<u8*>(const_cast<void*>(pointer));
}

Status copy(void* to, const void* from, size_t size, int kind, void* handle, bool wait) {
  return guarded([&](Runtime& runtime) {
    if (kind < kHostToHost || kind > kInferred) {
      throw Error(Status::InvalidMemcpyDirection, "there is no copy kind " + std::to_string(kind));
    }
    if (size == 0) return;
    const auto side = [&](CopyKind device_if) {
      if (kind == kInferred) return Side::Either;
      return kind == device_if || kind == kDeviceToDevice ? Side::Device : Side::Host;
    };
    u8* target = resolve(runtime.memory, to, size, side(kHostToDevice));
    const u8* source = resolve(runtime.memory, from, size, side(kDeviceToHost));
    Stream& stream = *runtime.ordered_stream(handle);
    if (!wait && !runtime.memory.find(reinterpret_cast<u64>(from))) {
      // HIP has read pageable memory by the time that the call returns.
      stream.push([target, staged = std::vector<u8>(source, source + size)] {
        std::memcpy(target, staged.data(), staged.size());
      });
    } else {
      stream.push([=] { std::memmove(target, source, size); });
    }
    if (wait) stream.finish();
  });
}

Status fill(void* to, int value, size_t size, void* handle) {
  return guarded([&](Runtime& runtime) {
    if (size == 0) return;
    u8* target = resolve(runtime.memory, to, size, Side::Device);
    runtime.ordered_stream(handle)->push([=] { std::memset(target, value, size); });
  });
}

// For the copies and fills that take no stream.
Status outside_captures(const char* action) {
  return guarded([&](Runtime& runtime) {
    refuse_during_any_capture(runtime, Status::StreamCaptureImplicit, action);
  });
}

}  // namespace

CKCONV_SIM_EXPORT Status hipMemGetInfo(size_t* free, size_t* total) {
  return guarded([&](Runtime& runtime) {
    output(free) = free_bytes(runtime);
    output(total) = current_target().memory_bytes;
  });
}

CKCONV_SIM_EXPORT Status hipMalloc(void** pointer, size_t size) {
  return allocate(pointer, size, MemoryKind::Device);
}

// The flags choose between kinds of caching and placement, none of which exist here.
CKCONV_SIM_EXPORT Status hipHostMalloc(void** pointer, size_t size, unsigned /*flags*/) {
  return allocate(pointer, size, MemoryKind::Pinned);
}

CKCONV_SIM_EXPORT Status hipFree(void* pointer) { return release(pointer, MemoryKind::Device); }
CKCONV_SIM_EXPORT Status hipHostFree(void* pointer) { return release(pointer, MemoryKind::Pinned); }

CKCONV_SIM_EXPORT Status hipMemcpy(void* to, const void* from, size_t size, int kind) {
  const Status status = outside_captures("copy without a stream");
  return status == Status::Success ? copy(to, from, size, kind, nullptr, true) : status;
}

CKCONV_SIM_EXPORT Status hipMemcpyWithStream(void* to, const void* from, size_t size, int kind,
                                             void* stream) {
  return copy(to, from, size, kind, stream, true);
}

CKCONV_SIM_EXPORT Status hipMemcpyAsync(void* to, const void* from, size_t size, int kind,
                                        void* stream) {
  return copy(to, from, size, kind, stream, false);
}

CKCONV_SIM_EXPORT Status hipMemcpyHtoDAsync(void* to, const void* from, size_t size, void* stream) {
  return copy(to, from, size, kHostToDevice, stream, false);
}

CKCONV_SIM_EXPORT Status hipMemcpyDtoHAsync(void* to, void* from, size_t size, void* stream) {
  return copy(to, from, size, kDeviceToHost, stream, false);
}

CKCONV_SIM_EXPORT Status hipMemcpyDtoDAsync(void* to, void* from, size_t size, void* stream) {
  return copy(to, from, size, kDeviceToDevice, stream, false);
}

CKCONV_SIM_EXPORT Status hipMemset(void* to, int value, size_t size) {
  const Status status = outside_captures("fill without a stream");
  return status == Status::Success ? fill(to, value, size, nullptr) : status;
}

CKCONV_SIM_EXPORT Status hipMemsetAsync(void* to, int value, size_t size, void* stream) {
  return fill(to, value, size, stream);
}

CKCONV_SIM_EXPORT Status hipMemsetD8Async(void* to, unsigned char value, size_t size,
                                          void* stream) {
  return fill(to, value, size, stream);
}

}  // namespace ckconv::sim
