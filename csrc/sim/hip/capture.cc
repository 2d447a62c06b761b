// HIP's calls that capture one stream's work as a graph, and the rules that hold meanwhile.
#include "sim/hip/capture.h"

namespace ckconv::sim {
namespace {

// The values of hipStreamCaptureStatus.
enum CaptureStatus { kNotCaptured, kCaptureActive, kCaptureVoided };

CaptureMode capture_mode_of(int value) {
  require(value >= 0 && value <= static_cast<int>(CaptureMode::Relaxed), "unknown capture mode");
  return static_cast<CaptureMode>(value);
}

template <class Predicate>
void refuse_for_captures(const Runtime& runtime, Status status, const char* action,
                         Predicate forbids) {
  bool refused = false;
  for (const auto& [handle, stream] : runtime.streams) {
    if (stream->capture && forbids(*stream->capture)) refused = stream->capture->voided = true;
  }
  if (refused) throw Error(status, std::string("a capture forbids this thread to ") + action);
}

}  // namespace

void refuse_unsafe_call(const Runtime& runtime, const char* action) {
  const CaptureMode mode = this_thread().capture_mode;
  if (mode == CaptureMode::Relaxed) return;
  refuse_for_captures(runtime, Status::StreamCaptureUnsupported, action, [&](const Capture& each) {
    if (each.thread == std::this_thread::get_id()) return each.mode != CaptureMode::Relaxed;
    return each.mode == CaptureMode::Global && mode == CaptureMode::Global;
  });
}

void refuse_during_any_capture(const Runtime& runtime, Status status, const char* action) {
  refuse_for_captures(runtime, status, action, [](const Capture&) { return true; });
}

void refuse_if_captured(Stream& stream, const char* action) {
  if (!stream.capture) return;
  stream.capture->voided = true;
  throw Error(Status::StreamCaptureUnsupported, std::string("a captured stream cannot ") + action);
}

CKCONV_SIM_EXPORT Status hipThreadExchangeStreamCaptureMode(int* mode) {
  return guarded([&](Runtime&) {
    const CaptureMode wanted = capture_mode_of(output(mode));
    *mode = static_cast<int>(std::exchange(this_thread().capture_mode, wanted));
  });
}

CKCONV_SIM_EXPORT Status hipStreamBeginCapture(void* stream, int mode) {
  return guarded([&](Runtime& runtime) {
    Stream& queue = *runtime.streams.at(stream);
    if (queue.capture) throw Error(Status::IllegalState, "the stream is captured already");
    queue.capture = Capture{capture_mode_of(mode), std::this_thread::get_id()};
    ++runtime.captures_begun;
  });
}

CKCONV_SIM_EXPORT Status hipStreamIsCapturing(void* stream, int* status) {
  return guarded([&](Runtime& runtime) {
    const std::optional<Capture>& capture = runtime.stream(stream)->capture;
    output(status) = !capture ? kNotCaptured : capture->voided ? kCaptureVoided : kCaptureActive;
  });
}

CKCONV_SIM_EXPORT Status hipStreamEndCapture(void* stream, void** graph) {
  return guarded([&](Runtime& runtime) {
    output(graph) = nullptr;
    std::optional<Capture>& capture = runtime.streams.at(stream)->capture;
    if (!capture) throw Error(Status::IllegalState, "the stream is not captured");
    if (capture->mode != CaptureMode::Relaxed && capture->thread != std::this_thread::get_id()) {
      throw Error(Status::StreamCaptureWrongThread, "another thread began the capture");
    }
    Capture ended = *std::exchange(capture, std::nullopt);
    if (ended.voided) throw Error(Status::StreamCaptureInvalidated, kVoidedCapture);
    *graph = runtime.graphs.add(std::make_shared<Graph>(std::move(ended.work)));
  });
}

}  // namespace ckconv::sim
