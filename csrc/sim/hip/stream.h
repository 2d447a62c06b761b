// A queue of work that runs only when something waits for it.
#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "sim/status.h"
#include "sim/targets.h"

namespace ckconv::sim {

// Captured work, which any stream can run later.
using Graph = std::vector<std::function<void()>>;

class Stream {
 public:
  Stream(const Target& device, bool joins_null_stream)
      : target(device), blocking(joins_null_stream) {}

  void push(std::function<void()> task) {
    if (captured) return captured->push_back(std::move(task));
    tasks_.push_back(std::move(task));
  }

  void refuse_if_captured(const char* action) const {
    if (!captured) return;
    throw Error(Status::StreamCaptureUnsupported,
                std::string("a captured stream cannot ") + action);
  }

  // A position counts the tasks that were ever pushed.
  u64 end() const { return started_ + tasks_.size(); }
  bool reached(u64 position) const { return !held_fault_ && started_ >= position; }

  // If a task throws, the rest of the queue is dropped.
  void run_until(u64 position) {
    while (!reached(position)) {
      try {
        if (held_fault_) std::rethrow_exception(std::exchange(held_fault_, nullptr));
        const std::function<void()> task = std::move(tasks_.front());
        tasks_.pop_front();
        ++started_;
        task();
      } catch (...) {
        started_ = end();
        tasks_.clear();
        throw;
      }
    }
  }

  void finish() { run_until(end()); }

  // Keeps a fault for the next wait on this stream.
  void finish_holding_fault() {
    try {
      finish();
    } catch (...) {
      held_fault_ = std::current_exception();
    }
  }

  const Target& target;
  const bool blocking;
  std::optional<Graph> captured;  // While it is there, it takes the new work.

 private:
  std::deque<std::function<void()>> tasks_;
  u64 started_ = 0;
  std::exception_ptr held_fault_;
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
  // The instructions that had run when the stream got there. Null until it is recorded.
  std::shared_ptr<std::optional<u64>> clock{};
};

}  // namespace ckconv::sim
