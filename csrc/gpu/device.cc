#include "gpu/device.h"

#include <map>
#include <stdexcept>

#include "gpu/counters.h"

namespace ckconv::gpu {
namespace {

thread_local std::vector<StoredCall>* noted_launches = nullptr;

}  // namespace

Device::Scope::Scope(Device& device)
    : driver_(device.driver_),
      last_error_(driver_),
      before_(driver_.bound()),
      during_(device.binding()) {
  if (during_ != before_) driver_.check(driver_.bind(during_), "select the device");
  // It fails only on a failed device, which the next call reports.
  driver_.exchange_capture_mode(&capture_mode_);
}

Device::Scope::~Scope() {
  driver_.exchange_capture_mode(&capture_mode_);
  if (during_ != before_) static_cast<void>(driver_.bind(before_));
}

Device& Device::get(const Driver& driver, int index) {
  if (index < 0 || index >= std::ssize(driver.devices())) {
    throw std::runtime_error("there is no device " + driver.kind + ":" + std::to_string(index));
  }
  static std::mutex mutex;
  static auto* devices = new std::map<std::pair<const Driver*, int>, Device*>;
  const std::lock_guard lock(mutex);
  Device*& device = (*devices)[{&driver, index}];
  if (device == nullptr) device = new Device(driver, index);
  return *device;
}

std::string Device::spec() const {
  return driver_.kind + ":" + (simulated() ? info().target : std::to_string(index_));
}

Binding Device::binding() {
  if (!open_) {
    const std::lock_guard lock(setup_mutex_);
    if (!open_) binding_ = driver_.open(index_);
    open_ = true;
  }
  return binding_;
}

Stream Device::stream() {
  if (stream_ == nullptr) {
    const Scope scope(*this);
    const std::lock_guard lock(setup_mutex_);
    if (stream_ == nullptr) {
      // A blocking stream waits for the default one, where a host may still be writing our input.
      Stream created = nullptr;
      driver_.check(driver_.create_stream(&created, kBlockingStream), "create a stream");
      replay_.emplace(driver_, created);
      stream_ = created;
    }
  }
  return stream_;
}

void Device::borrow(Stream callers) {
  const Scope scope(*this);
  driver_.check(driver_.synchronize(callers), "use the stream that it was given");
  const std::lock_guard lock(borrowed_mutex_);
  borrowed_.insert(callers);
}

void Device::give_back(Stream callers) noexcept {
  try {
    wait_for(callers);
  } catch (const std::exception&) {
    // The driver has shut down or the device has failed, and the stream's work went with it.
  }
  const std::lock_guard lock(borrowed_mutex_);
  borrowed_.erase(borrowed_.find(callers));
}

void Device::wait_for(Stream which) {
  const bool own = is_own(which);
  const uint64_t queued = queued_;
  if (own && finished_ >= queued) return;
  const Scope scope(*this);
  if (own) replay_->flush();
  count(Counter::syncs);
  driver_.check(driver_.synchronize(which), "finish its work");
  // A racing thread may store an older count, which costs one needless wait.
  if (own) finished_ = queued;
}

void Device::wait_for_borrowed() {
  const std::lock_guard lock(borrowed_mutex_);
  for (const Stream callers : borrowed_) wait_for(callers);
}

void Device::synchronize() {
  if (const Stream own = stream_) wait_for(own);
  wait_for_borrowed();
}

void* Device::allocate_pinned(size_t bytes) {
  const Scope scope(*this);
  void* address = nullptr;
  driver_.check(driver_.allocate_pinned(&address, bytes, kPinnedForEveryDevice | kPinnedForKernels),
                "allocate page-locked memory");
  return address;
}

void Device::free_pinned(void* address) {
  synchronize();  // Launches that are held back may use it too.
  const Scope scope(*this);
  driver_.check(driver_.free_pinned(address), "free page-locked memory");
}

void Device::copy(Direction direction, void* to, const void* from, size_t bytes, Stream on) {
  const Scope scope(*this);
  if (is_own(on)) replay_->flush();
  switch (direction) {
    case Direction::to_device:
      driver_.check(driver_.copy_to_device(to, from, bytes, on), "copy to the device");
      count(Counter::host_to_device);
      break;
    case Direction::to_host:
      driver_.check(driver_.copy_to_host(to, from, bytes, on), "copy to the host");
      count(Counter::device_to_host);
      break;
    case Direction::on_device:
      driver_.check(driver_.copy_on_device(to, from, bytes, on), "copy on the device");
      count(Counter::device_to_device);
      break;
  }
  ++queued_;
}

void Device::launch(const KernelCall& call, Stream on) {
  if (noted_launches != nullptr) return noted_launches->push_back(StoredCall(call));
  is_own(on) ? replay_->launch(call) : driver_.launch(call, on);
  ++queued_;
}

std::vector<StoredCall> Device::launches_of(const std::function<void()>& run) {
  std::vector<StoredCall> launches;
  noted_launches = &launches;
  try {
    run();
  } catch (...) {
    noted_launches = nullptr;
    throw;
  }
  noted_launches = nullptr;
  return launches;
}

void Device::begin_run(bool may_replay) {
  stream();
  const Scope scope(*this);
  replay_->begin_run(may_replay);
}

void Device::end_run() {
  const Scope scope(*this);
  replay_->end_run();
}

void Device::prepare_to_unload() {
  synchronize();
  const Scope scope(*this);
  if (stream_ != nullptr) replay_->forget();
}

}  // namespace ckconv::gpu
