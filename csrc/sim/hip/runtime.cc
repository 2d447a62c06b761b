#include "sim/hip/runtime.h"

namespace ckconv::sim {
namespace {

// hipStreamLegacy and hipStreamPerThread, both of which get the null stream.
constexpr u64 kLastSpecialStream = 2;

Status record_failure(Status status, const char* detail) {
  this_thread().last_error = detail;
  if (status != Status::NotReady) this_thread().last_status = status;
  return status;
}

}  // namespace

ThreadState& this_thread() {
  thread_local ThreadState state;
  return state;
}

const Target& target_of(int device) {
  if (device >= 0 && device < std::ssize(kTargets)) return kTargets[device];
  throw Error(Status::InvalidDevice, "there is no device " + std::to_string(device));
}

Runtime::Runtime() {
  for (size_t i = 0; i < kTargets.size(); ++i) {
    null_streams_[i] = std::make_shared<Stream>(kTargets[i], false);
  }
}

const std::shared_ptr<Stream>& Runtime::stream(const void* handle) const {
  if (reinterpret_cast<u64>(handle) > kLastSpecialStream) return streams.at(handle);
  return null_streams_[this_thread().device];
}

const std::shared_ptr<Stream>& Runtime::ordered_stream(const void* handle) {
  const std::shared_ptr<Stream>& chosen = stream(handle);
  const std::shared_ptr<Stream>& null_stream = null_streams_[&chosen->target - kTargets.data()];
  const auto wait_for = [&](const std::shared_ptr<Stream>& other) {
    if (const Marker marker{other, other->end()}; !marker.reached()) {
      chosen->push([marker] { marker.wait(); });
    }
  };
  if (chosen->blocking) wait_for(null_stream);
  if (chosen == null_stream) {
    for (const auto& [key, other] : streams) {
      if (other->blocking && &other->target == &chosen->target) wait_for(other);
    }
  }
  return chosen;
}

std::vector<Stream*> Runtime::all_streams() const {
  std::vector<Stream*> all;
  for (const auto& queue : null_streams_) all.push_back(queue.get());
  for (const auto& [key, queue] : streams) all.push_back(queue.get());
  return all;
}

Status guarded(const std::function<void(Runtime&)>& body) {
  // Never destroyed: other libraries free device memory from their own destructors at exit.
  static Runtime& runtime = *new Runtime;
  static std::mutex mutex;
  try {
    const std::lock_guard lock(mutex);
    body(runtime);
    return Status::Success;
  } catch (const Error& error) {
    return record_failure(error.status, error.what());
  } catch (const std::bad_alloc&) {
    return record_failure(Status::OutOfMemory, "the host is out of memory");
  } catch (const std::exception& error) {
    return record_failure(Status::Unknown, error.what());
  }
}

void require(bool condition, const char* otherwise) {
  if (!condition) throw Error(Status::InvalidValue, otherwise);
}

}  // namespace ckconv::sim
