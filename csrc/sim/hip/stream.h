// A queue of work that runs only when something waits for it.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "sim/targets.h"

namespace ckconv::sim {

class Stream {
 public:
  Stream(const Target& device, bool joins_null_stream)
      : target(device), blocking(joins_null_stream) {}

  void push(std::function<void()> task) { tasks_.push_back(std::move(task)); }
  // A position counts the tasks that were ever pushed.
  u64 end() const { return started_ + tasks_.size(); }
  bool reached(u64 position) const { return started_ >= position; }

  // If a task throws, the rest of the queue is dropped.
  void run_until(u64 position) {
    while (!reached(position)) {
      const std::function<void()> task = std::move(tasks_.front());
      tasks_.pop_front();
      ++started_;
      try {
        task();
      } catch (...) {
        started_ = end();
        tasks_.clear();
        throw;
      }
    }
  }

  void finish() { run_until(end()); }

  const Target& target;
  const bool blocking;

 private:
  std::deque<std::function<void()>> tasks_;
  u64 started_ = 0;
};

// A point in a stream's work. One with no stream has been reached.
struct Marker {
  std::shared_ptr<Stream> stream;
  u64 position = 0;

  bool reached() const { return !stream || stream->reached(position); }
  void wait() const {
    if (stream) stream->run_until(position);
  }
};

struct Event {
  Marker marker;
  bool polled = false;
};

}  // namespace ckconv::sim
