#include "gpu/replay.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "gpu/counters.h"

namespace ckconv::gpu {
namespace {

// Building a graph takes as long as some ten runs save, so a segment has to come again first.
constexpr int64_t kRepeatsBeforeGraph = 3;
constexpr size_t kMostSegments = 512;
constexpr size_t kShortestSegment = 6;
constexpr size_t kLongestSegment = 64;

// The GPU idles until the first segment is complete, and later has the earlier ones to work on.
size_t length_after(size_t launches) {
  return std::min(kShortestSegment + launches / 4, kLongestSegment);
}

size_t hash_of(const KernelCall& call) {
  const std::string_view bytes(reinterpret_cast<const char*>(call.arguments.data()),
                               call.arguments.size());
  return std::hash<std::string_view>()(bytes) ^ std::hash<Function>()(call.function);
}

}  // namespace

void Replay::begin_run(bool may_replay) noexcept {
  const std::lock_guard lock(mutex_);
  try {
    close_segment();
  } catch (const std::exception&) {
    // The run whose launches were lost reports it.
  }
  replaying_ = runs_++ == 0 && may_replay;
  if (replaying_) runner_ = std::this_thread::get_id();
  launches_since_flush_ = 0;
}

void Replay::end_run() {
  const std::lock_guard lock(mutex_);
  --runs_;
  if (runner_ != std::this_thread::get_id()) return;
  replaying_ = false;
  runner_.reset();
  try {
    close_segment();
  } catch (const std::exception&) {
    runners_failure_ = std::current_exception();
  }
  if (runners_failure_) std::rethrow_exception(std::exchange(runners_failure_, nullptr));
}

void Replay::launch(const KernelCall& call) {
  const std::lock_guard lock(mutex_);
  if (!replaying_) return driver_.launch(call, stream_);
  if (current_ == nullptr) current_ = &segment_starting_with(call);
  std::vector<StoredCall>& calls = current_->calls;
  const bool as_before = position_ < calls.size() && calls[position_].shape == call &&
                         std::ranges::equal(calls[position_].arguments, call.arguments) &&
                         std::ranges::equal(calls[position_].tensors, call.tensors);
  if (!as_before) cut_at_position();
  if (current_->graph == nullptr) driver_.launch(call, stream_);
  if (!as_before) calls.emplace_back(call);
  ++position_;
  if (position_ >= (current_->graph ? calls.size() : length_after(launches_since_flush_))) {
    close_segment();
  }
}

void Replay::flush() {
  const std::lock_guard lock(mutex_);
  close_segment();
  launches_since_flush_ = 0;
}

void Replay::forget() {
  const std::lock_guard lock(mutex_);
  close_segment();
  keep_used_since(time_ + 1);
}

Replay::Segment& Replay::segment_starting_with(const KernelCall& call) {
  const size_t key = hash_of(call);
  if (segments_.size() >= kMostSegments && !segments_.contains(key)) {
    keep_used_since(time_ - kMostSegments / 2);
  }
  Segment& segment = segments_[key];
  segment.used_at = ++time_;
  return segment;
}

// From here on, the run does not do what the segment holds.
void Replay::cut_at_position() {
  Segment& segment = *current_;
  if (segment.graph != nullptr) {
    queue_held(false);
    drop_graph(segment);
    segment.failed_graphs = std::min(segment.failed_graphs + 1, 20);
  }
  segment.calls.erase(segment.calls.begin() + position_, segment.calls.end());
  segment.repeats = 0;
}

void Replay::close_segment() {
  if (current_ == nullptr) return;
  Segment& segment = *current_;
  if (position_ < segment.calls.size()) cut_at_position();
  if (segment.graph != nullptr) queue_held(true);
  current_ = nullptr;
  launches_since_flush_ += std::exchange(position_, 0);
  const int64_t due = kRepeatsBeforeGraph << segment.failed_graphs;
  if (++segment.repeats == due && segment.calls.size() > 1) {
    std::vector<KernelCall> calls;
    for (const StoredCall& each : segment.calls) calls.push_back(each.call());
    segment.graph = driver_.build_graph(calls);
  }
}

void Replay::queue_held(bool as_graph) {
  try {
    if (as_graph) {
      driver_.check(driver_.launch_graph(current_->graph, stream_), "launch a graph");
      return count(Counter::graphs);
    }
    for (size_t index = 0; index < position_; ++index) {
      driver_.launch(current_->calls[index].call(), stream_);
    }
  } catch (const std::exception&) {
    runners_failure_ = std::current_exception();
    current_ = nullptr;
    position_ = 0;
    throw;
  }
}

// HIP does not keep a graph alive while it runs. A failure shows in the next wait.
void Replay::drop_graph(Segment& segment) {
  if (segment.graph == nullptr) return;
  driver_.synchronize(stream_);
  driver_.destroy_graph_exec(std::exchange(segment.graph, nullptr));
}

void Replay::keep_used_since(uint64_t time) {
  for (auto& [key, segment] : segments_) {
    if (segment.used_at < time) drop_graph(segment);
  }
  std::erase_if(segments_, [&](const auto& entry) { return entry.second.used_at < time; });
}

}  // namespace ckconv::gpu
