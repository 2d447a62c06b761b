// HIP's calls about streams and events.
#include <utility>

#include "sim/hip/runtime.h"

namespace ckconv::sim {
namespace {

constexpr unsigned kNonBlocking = 1;

Status create_stream(void** stream, unsigned flags) {
  return guarded([&](Runtime& runtime) {
    require(flags <= kNonBlocking, "unknown stream flags");
    void*& handle = output(stream);
    handle = runtime.streams.add(std::make_shared<Stream>(current_target(), flags != kNonBlocking));
  });
}

Status create_event(void** event) {
  return guarded([&](Runtime& runtime) {
    void*& handle = output(event);
    handle = runtime.events.add(std::make_shared<Event>());
  });
}

}  // namespace

CKCONV_SIM_EXPORT Status hipStreamCreate(void** stream) { return create_stream(stream, 0); }

CKCONV_SIM_EXPORT Status hipStreamCreateWithFlags(void** stream, unsigned flags) {
  return create_stream(stream, flags);
}

CKCONV_SIM_EXPORT Status hipStreamDestroy(void* stream) {
  return guarded([&](Runtime& runtime) { runtime.streams.remove(stream)->finish(); });
}

CKCONV_SIM_EXPORT Status hipStreamSynchronize(void* stream) {
  return guarded([&](Runtime& runtime) { runtime.ordered_stream(stream)->finish(); });
}

CKCONV_SIM_EXPORT Status hipStreamWaitEvent(void* stream, void* event, unsigned flags) {
  return guarded([&](Runtime& runtime) {
    require(flags == 0, "hipStreamWaitEvent takes no flags");
    const Marker marker = runtime.events.at(event)->marker;
    runtime.stream(stream)->push([marker] { marker.wait(); });
  });
}

CKCONV_SIM_EXPORT Status hipEventCreate(void** event) { return create_event(event); }

// The flags are about timing, caches and how the host waits, none of which are simulated.
CKCONV_SIM_EXPORT Status hipEventCreateWithFlags(void** event, unsigned /*flags*/) {
  return create_event(event);
}

CKCONV_SIM_EXPORT Status hipEventDestroy(void* event) {
  return guarded([&](Runtime& runtime) { runtime.events.remove(event); });
}

CKCONV_SIM_EXPORT Status hipEventRecord(void* event, void* stream) {
  return guarded([&](Runtime& runtime) {
    const std::shared_ptr<Stream>& queue = runtime.ordered_stream(stream);
    *runtime.events.at(event) = {{queue, queue->end()}};
  });
}

CKCONV_SIM_EXPORT Status hipEventSynchronize(void* event) {
  return guarded([&](Runtime& runtime) { runtime.events.at(event)->marker.wait(); });
}

// The first query finds pending work unfinished. A second one is a poll, and so a wait.
CKCONV_SIM_EXPORT Status hipEventQuery(void* event) {
  bool ready = false;
  const Status status = guarded([&](Runtime& runtime) {
    Event& queried = *runtime.events.at(event);
    if (std::exchange(queried.polled, true)) queried.marker.wait();
    ready = queried.marker.reached();
  });
  return status == Status::Success && !ready ? Status::NotReady : status;
}

}  // namespace ckconv::sim
