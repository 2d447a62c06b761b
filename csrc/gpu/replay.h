// Launches that a run repeats byte for byte, handed to the driver as graphs.
//
// A graph costs the host about as much as one launch. It stands in for its launches only once the
// run has asked for every one of them, so other buffers or shapes cannot make a result wrong.
#pragma once

#include <cstdint>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <unordered_map>
#include <vector>

#include "gpu/driver.h"

namespace ckconv::gpu {

// For one stream. Any thread may call any method, inside a Device::Scope.
class Replay {
 public:
  Replay(const Driver& driver, Stream stream) : driver_(driver), stream_(stream) {}

  // Only a run that has the stream to itself is replayed. One thread calls both.
  void begin_run(bool may_replay) noexcept;
  void end_run();

  void launch(const KernelCall& call);
  // Queues the launches that are held back. It comes before any other use of the stream.
  void flush();
  // Comes before kernels are unloaded, since others may then get their handles.
  void forget();

 private:
  // A run is cut into these, so that the GPU works on one while the host goes through the next.
  struct Segment {
    std::vector<StoredCall> calls;
    GraphExec graph = nullptr;
    int64_t repeats = 0;
    int failed_graphs = 0;
    uint64_t used_at = 0;
  };

  Segment& segment_starting_with(const KernelCall& call);
  void cut_at_position();
  void close_segment();
  void queue_held(bool as_graph);
  void drop_graph(Segment& segment);
  void keep_used_since(uint64_t time);

  const Driver& driver_;
  const Stream stream_;
  std::mutex mutex_;

  int runs_ = 0;
  bool replaying_ = false;
  std::optional<std::thread::id> runner_;
  std::exception_ptr runners_failure_;  // Another thread may have met it.

  std::unordered_map<size_t, Segment> segments_;  // By the hash of their first launch.
  uint64_t time_ = 0;
  Segment* current_ = nullptr;
  size_t position_ = 0;
  size_t launches_since_flush_ = 0;
};

}  // namespace ckconv::gpu
