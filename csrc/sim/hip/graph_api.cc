// HIP's calls that capture one stream's work as a graph, and run it again.
#include "sim/hip/runtime.h"

namespace ckconv::sim {
namespace {

// hipStreamCaptureModeGlobal is taken for the other, hipStreamCaptureModeThreadLocal.
constexpr int kLastCaptureMode = 1;

}  // namespace

CKCONV_SIM_EXPORT Status hipStreamBeginCapture(void* stream, int mode) {
  return guarded([&](Runtime& runtime) {
    require(mode >= 0 && mode <= kLastCaptureMode, "that capture mode is not simulated");
    Stream& queue = *runtime.streams.at(stream);
    if (queue.captured) throw Error(Status::IllegalState, "the stream is captured already");
    queue.captured.emplace();
    ++this_thread().captures;
  });
}

CKCONV_SIM_EXPORT Status hipStreamEndCapture(void* stream, void** graph) {
  return guarded([&](Runtime& runtime) {
    void*& handle = output(graph);
    Stream& queue = *runtime.streams.at(stream);
    if (!queue.captured || this_thread().captures == 0) {
      throw Error(Status::IllegalState, "this thread is not capturing the stream");
    }
    handle = runtime.graphs.add(std::make_shared<Graph>(*std::exchange(queue.captured, {})));
    --this_thread().captures;
  });
}

CKCONV_SIM_EXPORT Status hipGraphInstantiateWithFlags(void** executable, void* graph,
                                                      unsigned long long flags) {
  return guarded([&](Runtime& runtime) {
    require(flags == 0, "no flag of hipGraphInstantiateWithFlags is simulated");
    void*& handle = output(executable);
    handle = runtime.executable_graphs.add(std::make_shared<Graph>(*runtime.graphs.at(graph)));
  });
}

CKCONV_SIM_EXPORT Status hipGraphLaunch(void* executable, void* stream) {
  return guarded([&](Runtime& runtime) {
    const Graph& graph = *runtime.executable_graphs.at(executable);
    Stream& queue = *runtime.ordered_stream(stream);
    for (const auto& task : graph) queue.push(task);
  });
}

CKCONV_SIM_EXPORT Status hipGraphDestroy(void* graph) {
  return guarded([&](Runtime& runtime) { runtime.graphs.remove(graph); });
}

CKCONV_SIM_EXPORT Status hipGraphExecDestroy(void* executable) {
  return guarded([&](Runtime& runtime) { runtime.executable_graphs.remove(executable); });
}

}  // namespace ckconv::sim
