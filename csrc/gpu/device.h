// One GPU. Any thread may call any method.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <mutex>
#include <set>
#include <span>
#include <string>

#include "gpu/driver.h"

namespace ckconv::gpu {

enum class Direction { to_device, to_host, on_device };

using Grid = std::array<unsigned, 3>;

class Device {
 public:
  // Makes the device current on this thread, and puts the host's own choice back afterwards.
  class Scope {
   public:
    explicit Scope(Device& device);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const Driver& driver_;
    Binding before_;
    Binding during_;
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

  void copy(Direction direction, void* to, const void* from, size_t bytes, Stream on);
  // Needs a Scope.
  void launch(Function function, const Grid& grid, unsigned threads, unsigned shared_bytes,
              std::span<std::byte> arguments, Stream on);

 private:
  Device(const Driver& driver, int index) : driver_(driver), index_(index) {}

  Binding binding();

  const Driver& driver_;
  const int index_;

  std::mutex setup_mutex_;
  std::atomic<bool> open_ = false;
  Binding binding_ = 0;
  std::atomic<Stream> stream_ = nullptr;

  std::mutex borrowed_mutex_;
  std::multiset<Stream> borrowed_;

  std::atomic<uint64_t> queued_ = 0;
  std::atomic<uint64_t> finished_ = 0;
};

}  // namespace ckconv::gpu
