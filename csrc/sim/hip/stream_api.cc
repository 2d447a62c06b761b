// HIP's calls about streams and events.
#include <utility>

#include "sim/hip/capture.h"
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
  return guarded([&](Runtime& runtime) {
    refuse_if_captured(*runtime.stream(stream), "be waited for");
    if (stream) refuse_unsafe_call(runtime, "wait for a stream");
    runtime.ordered_stream(stream)->finish();
  });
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
    refuse_if_captured(*queue, "record an event");
    Event& recorded = *runtime.events.at(event);
    const auto clock = std::make_shared<std::optional<u64>>();
    const auto read_clock = [clock, &runtime] { *clock = runtime.counters.instructions; };
    queue->reached(queue->end()) ? read_clock() : queue->push(read_clock);
    recorded = {.marker = {queue, queue->end()}, .clock = clock};
  });
}

// There is no time here. So that a host's timing code can be tested, an instruction counts as 1 ns.
CKCONV_SIM_EXPORT Status hipEventElapsedTime(float* ms, void* start, void* stop) {
  return guarded([&](Runtime& runtime) {
    const auto reading = [&](const void* event) {
      const auto& clock = runtime.events.at(event)->clock;
      if (!clock) throw Error(Status::InvalidHandle, "the event was never recorded");
      if (!*clock) throw Error(Status::NotReady, "the stream has not reached the event");
      return static_cast<double>(**clock);
    };
    output(ms) = static_cast<float>((reading(stop) - reading(start)) * 1e-6);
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
