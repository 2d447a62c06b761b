// One GPU. Any thread may call any method.
#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "gpu/driver.h"
#include "gpu/replay.h"

namespace ckconv::gpu {

enum class Direction { to_device, to_host, on_device };

class Device {
 public:
  // Surrounds our driver calls. It makes the device current on this thread, and lets the thread
  // allocate, free and wait without voiding a capture of the host's. At its end, the thread has the
  // host's own device, capture mode and last error again.
  class Scope {
   public:
    explicit Scope(Device& device);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Driver& driver_;
    const Driver::LastErrorGuard last_error_;
    Binding before_;
    Binding during_;
    int capture_mode_ = kRelaxedCaptureMode;  // Exchanged with the host's.
  };

  // Costs nothing on the GPU until it is used, and lives as long as the process.
  static Device& get(const Driver& driver, int index);

  const Driver& driver() const { return driver_; }
  const DeviceInfo& info() const { return driver_.devices()[index_]; }
  bool simulated() const { return driver_.kind == "sim"; }
  // As Python spells it: "cuda:0" or "sim:gfx942".
  std::string spec() const;

  // The stream of every plugin session that was handed none.
  Stream stream();
  // A caller's stream must stay alive from `borrow` to `give_back`. Both wait for it.
  void borrow(Stream callers);
  void give_back(Stream callers) noexcept;

  // For `stream()`, it does nothing unless something was queued since the last wait.
  void wait_for(Stream which);
  void wait_for_borrowed();
  // Waits for `stream()` and the borrowed ones.
  void synchronize();

  // Host memory that kernels can address. HIP keeps it coherent, so no cache needs flushing.
  void* allocate_pinned(size_t bytes);
  void free_pinned(void* address);

  void copy(Direction direction, void* to, const void* from, size_t bytes, Stream on);
  // Needs a Scope.
  void launch(const KernelCall& call, Stream on);
  // The launches that `run` asks for on this thread, which are not made.
  static std::vector<StoredCall> launches_of(const std::function<void()>& run);

  // Between these, launches on `stream()` may be held back and replayed.
  void begin_run(bool may_replay);
  void end_run();
  // Waits for all work, and drops what refers to loaded kernels.
  void prepare_to_unload();

 private:
  Device(const Driver& driver, int index) : driver_(driver), index_(index) {}

  Binding binding();
  bool is_own(Stream which) const { return which != nullptr && which == stream_; }

  const Driver& driver_;
  const int index_;

  std::mutex setup_mutex_;
  std::atomic<bool> open_ = false;
  Binding binding_ = 0;
  std::atomic<Stream> stream_ = nullptr;
  std::optional<Replay> replay_;  // Set before the stream is.

  std::mutex borrowed_mutex_;
  std::multiset<Stream> borrowed_;

  std::atomic<uint64_t> queued_ = 0;
  std::atomic<uint64_t> finished_ = 0;
};

}  // namespace ckconv::gpu
