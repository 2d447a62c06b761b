// HIP and CUDA behind one table of calls, loaded when first asked for.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "gpu/driver_abi.h"
#include "gpu/kernel_call.h"

namespace ckconv::gpu {

struct DeviceInfo {
  std::string name;
  std::string target;  // "gfx942" or "sm_90"
  int compute_units = 0;
  bool integrated = false;
  int unit_shared_bytes = 0;  // Only CUDA is asked for it.
};

// What a thread's calls go to: a device index on HIP, a context on CUDA.
using Binding = uintptr_t;

// A driver's object, which one of its calls destroys.
template <class Handle>
using Held = std::unique_ptr<std::remove_pointer_t<Handle>, int (*)(Handle)>;

#define CKCONV_DECLARE(name, hip, cuda, ...) int (*name)(__VA_ARGS__) = nullptr;

struct TimingCalls {
  CKCONV_TIMING_CALLS(CKCONV_DECLARE)
};

class Driver {
 public:
  // HIP keeps a thread's last error, which a host such as PyTorch would take for its own. This
  // clears ours at its end. If the host had left one, it clears nothing: HIP cannot put that one
  // back, and the host must still learn that something failed.
  class LastErrorGuard {
   public:
    explicit LastErrorGuard(const Driver& driver)
        : driver_(driver), host_left_one_(driver.has_last_error()) {}
    ~LastErrorGuard() {
      if (!host_left_one_) driver_.clear_last_error();
    }
    LastErrorGuard(const LastErrorGuard&) = delete;

   private:
    const Driver& driver_;
    const bool host_left_one_;
  };

  virtual ~Driver() = default;

  const std::vector<DeviceInfo>& devices() const { return devices_; }

  // Throws the driver's reason unless `code` is 0.
  void check(int code, const char* action) const;

  virtual Binding open(int index) const = 0;
  virtual Binding bound() const = 0;
  [[nodiscard]] virtual int bind(Binding binding) const = 0;
  virtual void allow_shared_bytes(Function function, int bytes) const = 0;
  virtual void launch(const KernelCall& call, Stream stream) const;
  // The calls, one after the other.
  GraphExec build_graph(std::span<const KernelCall> calls) const;
  // Whether the host may be capturing the stream, so that work queued on it does not run.
  bool may_be_captured(Stream stream) const;
  // Throws where the driver lacks one.
  virtual TimingCalls timing_calls() const = 0;

  CKCONV_SHARED_CALLS(CKCONV_DECLARE)
#undef CKCONV_DECLARE

  std::string kind;
  uint32_t vendor_id = 0;
  bool checks_tensors = false;  // It is the simulator, under whichever name it was loaded.
  uintptr_t arguments_end = 0;

 protected:
  void find_devices();

 private:
  virtual DeviceInfo describe(int index) const = 0;
  virtual std::string explain(int code) const = 0;
  virtual GraphNode append(Graph graph, GraphNode last, const KernelCall& call) const = 0;
  // CUDA's driver keeps none.
  virtual bool has_last_error() const { return false; }
  virtual void clear_last_error() const {}

  std::vector<DeviceInfo> devices_;
};

// The driver of "hip", "cuda" or "sim", which lives as long as the process and has a device.
// Throws the reason where there is none.
const Driver& driver(std::string_view name);

}  // namespace ckconv::gpu
