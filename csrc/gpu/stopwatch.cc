#include "gpu/stopwatch.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace ckconv::gpu {
namespace {

// An event and the start of a graph take some microseconds, which a burst has to outweigh.
constexpr double kBurstMilliseconds = 0.5;
constexpr double kLongestBurst = 256;

int burst_for(double run_milliseconds) {
  const double shortest = kBurstMilliseconds / kLongestBurst;
  return static_cast<int>(std::ceil(kBurstMilliseconds / std::max(run_milliseconds, shortest)));
}

}  // namespace

void Stopwatch::time_warm(std::span<double> milliseconds) const {
  // The first estimate holds that overhead in full, so the second one is taken from a short burst.
  std::array<double, 1> estimate;
  time_bursts(1, estimate);
  if (const int runs = burst_for(estimate[0]) / 4; runs > 1) time_bursts(runs, estimate);
  time_bursts(burst_for(estimate[0]), milliseconds);
}

void Stopwatch::time_cold(std::span<double> milliseconds,
                          const std::function<void()>& flush) const {
  const auto marks = events(2 * milliseconds.size());
  queue_and_wait([&] {
    for (size_t sample = 0; sample < milliseconds.size(); ++sample) {
      flush();
      record(marks[2 * sample]);
      for (const StoredCall& each : run_) driver_.launch(each.call(), stream_);
      record(marks[2 * sample + 1]);
    }
  });
  for (size_t sample = 0; sample < milliseconds.size(); ++sample) {
    milliseconds[sample] = between(marks[2 * sample], marks[2 * sample + 1]);
  }
}

void Stopwatch::time_bursts(int runs, std::span<double> milliseconds) const {
  std::vector<KernelCall> launches;
  for (int run = 0; run < runs; ++run) {
    for (const StoredCall& each : run_) launches.push_back(each.call());
  }
  const Held<GraphExec> burst(driver_.build_graph(launches), driver_.destroy_graph_exec);
  const auto marks = events(milliseconds.size() + 1);
  // The burst before the first event uploads the graph, and lets the host get ahead.
  queue_and_wait([&] {
    for (const Held<Event>& mark : marks) {
      driver_.check(driver_.launch_graph(burst.get(), stream_), "launch a graph");
      record(mark);
    }
  });
  for (size_t sample = 0; sample < milliseconds.size(); ++sample) {
    milliseconds[sample] = between(marks[sample], marks[sample + 1]) / runs;
  }
}

std::vector<Held<Event>> Stopwatch::events(size_t count) const {
  std::vector<Held<Event>> created;
  created.reserve(count);
  while (created.size() < count) {
    Event event = nullptr;
    driver_.check(calls_.create_event(&event, kTimedEvent), "create an event");
    created.emplace_back(event, calls_.destroy_event);
  }
  return created;
}

void Stopwatch::record(const Held<Event>& event) const {
  driver_.check(calls_.record_event(event.get(), stream_), "record an event");
}

double Stopwatch::between(const Held<Event>& start, const Held<Event>& stop) const {
  float milliseconds = 0;
  driver_.check(calls_.elapsed_ms(&milliseconds, start.get(), stop.get()), "read its clock");
  return milliseconds;
}

// It waits after a failure too, so that no graph or event is destroyed while it is in use.
void Stopwatch::queue_and_wait(const std::function<void()>& queue) const {
  try {
    queue();
  } catch (...) {
    driver_.synchronize(stream_);
    throw;
  }
  driver_.check(driver_.synchronize(stream_), "finish its work");
}

}  // namespace ckconv::gpu
