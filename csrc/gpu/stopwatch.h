// Times work on a stream by the GPU's own events. See docs/reference/dispatch.md.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "gpu/driver.h"

namespace ckconv::gpu {

// Needs a Device::Scope, and a stream that nobody else uses. `run` holds the launches of one run.
class Stopwatch {
 public:
  Stopwatch(const Driver& driver, const TimingCalls& calls, Stream stream,
            std::vector<StoredCall> run)
      : driver_(driver), calls_(calls), stream_(stream), run_(std::move(run)) {}

  // Each sample is the mean of a burst of runs, which a graph replays without the host's help.
  void time_warm(std::span<double> milliseconds) const;
  // Each sample is one run after `flush`, which also keeps the GPU busy while the host queues it.
  void time_cold(std::span<double> milliseconds, const std::function<void()>& flush) const;

 private:
  void time_bursts(int runs, std::span<double> milliseconds) const;
  std::vector<Held<Event>> events(size_t count) const;
  void record(const Held<Event>& event) const;
  double between(const Held<Event>& start, const Held<Event>& stop) const;
  void queue_and_wait(const std::function<void()>& queue) const;

  const Driver& driver_;
  const TimingCalls& calls_;
  Stream stream_;
  std::vector<StoredCall> run_;
};

}  // namespace ckconv::gpu
