// A queue of work that runs only when something waits for it.
#pragma once

#include <deque>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <utility>
#include <vector>

#include "sim/status.h"
#include "sim/targets.h"

namespace ckconv::sim {

using Task = std::function<void()>;
// A chain of work, which any stream can run later.
using Graph = std::vector<Task>;

// The values of hipStreamCaptureMode.
enum class CaptureMode { Global, ThreadLocal, Relaxed };

struct Capture {
  CaptureMode mode;
  std::thread::id thread;
  bool voided = false;
  Graph work{};
};

constexpr char kVoidedCapture[] = "a forbidden call has voided the capture";

class Stream {
 public:
  Stream(const Target& device, bool joins_null_stream)
      : target(device), blocking(joins_null_stream) {}

  void push(Task task) {
    if (!capture) return tasks_.push_back(std::move(task));
    if (capture->voided) throw Error(Status::StreamCaptureInvalidated, kVoidedCapture);
    capture->work.push_back(std::move(task));
  }

  // A position counts the tasks that were ever pushed.
  u64 end() const { return started_ + tasks_.size(); }
  bool reached(u64 position) const { return !held_fault_ && started_ >= position; }

  // If a task throws, the rest of the queue is dropped.
  void run_until(u64 position) {
    while (!reached(position)) {
      try {
        if (held_fault_) std::rethrow_exception(std::exchange(held_fault_, nullptr));
        const Task task = std::move(tasks_.front());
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
  std::optional<Capture> capture;  // While it is there, it takes the new work.

 private:
  std::deque<Task> tasks_;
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
