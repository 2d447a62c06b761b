// A stand-in for the CUDA driver, built against the real cuda.h. It runs no kernel: it records the
// launches, and refuses the calls that the real driver would.
#include <cuda.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

struct CUctx_st {};
struct CUmod_st {};
struct CUgraph_st {
  std::vector<std::function<void()>> work;
  // They have to form a chain.
  std::vector<std::shared_ptr<CUgraphNode_st>> nodes;
  size_t edges = 0;
};
struct CUgraphNode_st {
  CUgraph graph;
  size_t place;
};
struct CUgraphExec_st : CUgraph_st {};
struct CUevent_st {
  bool recorded = false;
  double microseconds = -1;
};
struct CUstream_st {
  CUcontext context;
  std::vector<std::function<void()>> pending;
  CUgraph captured = nullptr;
};
struct CUfunc_st {
  CUcontext context;
  std::string name;
  unsigned shared_limit = 48 << 10;
};

namespace {

constexpr int kDevices = 2;
constexpr size_t kMemoryBytes = size_t{16} << 30;
// Makes a device address fault on the host.
constexpr CUdeviceptr kTag = CUdeviceptr{1} << 62;

bool initialized = false;
CUctx_st contexts[kDevices];
thread_local CUcontext current = nullptr;
std::mutex mutex;
std::map<CUdeviceptr, size_t> allocations;
size_t allocated_bytes = 0, allocation_calls = 0, loaded_modules = 0;
size_t live_timing_objects = 0, large_fills = 0, early_starts = 0;
bool graphs_fail = false;
bool captured_elsewhere = false;  // By another thread, in global mode.
std::string launches;
// Its clock: a kernel and a large fill take these times, and the host takes the last to hand over
// a launch or a graph. During a fill the host gets ahead, until it next waits.
constexpr double kKernelMicroseconds = 2, kFillMicroseconds = 100, kHandOverMicroseconds = 6;
double microseconds = 0, hosts_lead = 0;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
bool capture_forbids() {
  return captured_elsewhere && capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL;
}

void* host(CUdeviceptr address) { return reinterpret_cast<void*>(address ^ kTag); }

template <class Body>
CUresult in_context(CUcontext needed, Body body) {
  if (current == nullptr || current != needed) return CUDA_ERROR_INVALID_CONTEXT;
  const std::lock_guard lock(mutex);
  return body();
}

CUresult defer(CUstream stream, std::function<void()> work) {
  return in_context(stream->context, [&] {
    (stream->captured ? stream->captured->work : stream->pending).push_back(std::move(work));
    return CUDA_SUCCESS;
  });
}

void hand_over() {
  const double hidden = std::min(hosts_lead, kHandOverMicroseconds);
  hosts_lead -= hidden;
  microseconds += kHandOverMicroseconds - hidden;
}

template <class Object>
CUresult create(Object** handle, Object value = {}) {
  return in_context(current, [&] {
    *handle = new Object(std::move(value));
    ++live_timing_objects;
    return CUDA_SUCCESS;
  });
}

template <class Object>
CUresult destroy(Object* handle) {
  return in_context(current, [&] {
    delete handle;
    --live_timing_objects;
    return CUDA_SUCCESS;
  });
}

}  // namespace

extern "C" {

size_t standinAllocatedBytes() { return allocated_bytes; }
size_t standinAllocationCalls() { return allocation_calls; }
size_t standinLoadedModules() { return loaded_modules; }
size_t standinLiveTimingObjects() { return live_timing_objects; }
size_t standinLargeFills() { return large_fills; }
size_t standinEarlyStarts() { return early_starts; }
void standinFailGraphs(bool fail) { graphs_fail = fail; }
void standinCaptureElsewhere(bool capture) { captured_elsewhere = capture; }

// One line for each launch that has finished since the last call.
const char* standinTakeLaunches() {
  static std::string taken;
  taken.clear();
  taken.swap(launches);
  return taken.c_str();
}

CUresult cuInit(unsigned flags) {
  initialized = flags == 0;
  return CUDA_SUCCESS;
}

CUresult cuGetErrorString(CUresult code, const char** text) {
  *text = code == CUDA_ERROR_OUT_OF_MEMORY ? "out of memory"
          : code == CUDA_ERROR_NOT_FOUND   ? "named symbol not found"
                                           : nullptr;
  return *text != nullptr ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDriverGetVersion(int* version) {
  *version = 12040;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetCount(int* count) {
  *count = kDevices;
  return initialized ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
}

// A handle need not be the index.
CUresult cuDeviceGet(CUdevice* device, int index) {
  *device = 100 + index;
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetName(char* name, int size, CUdevice device) {
  std::snprintf(name, size, "Stand-in %d", device - 100);
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
  const char* named = std::getenv("STANDIN_CAPABILITY");
  const int capability = named ? std::atoi(named) : device == 100 ? 90 : 86;
  const std::map<CUdevice_attribute, int> values{
      {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 132},
      {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR, 228 << 10},
      {CU_DEVICE_ATTRIBUTE_INTEGRATED, 0},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, capability / 10},
      {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, capability % 10}};
  *value = values.at(attribute);
  return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) {
  *context = &contexts[device - 100];
  return CUDA_SUCCESS;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = current;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
  current = context;
  return CUDA_SUCCESS;
}

// Pages that nobody touches cost nothing, so a test may have tensors of several GiB.
CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return in_context(current, [&] {
    if (capture_forbids()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    if (bytes == 0) return CUDA_ERROR_INVALID_VALUE;
    if (allocated_bytes + bytes > kMemoryBytes) return CUDA_ERROR_OUT_OF_MEMORY;
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) return CUDA_ERROR_OUT_OF_MEMORY;
    *address = reinterpret_cast<CUdeviceptr>(pages) ^ kTag;
    allocated_bytes += allocations[*address] = bytes;
    ++allocation_calls;
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return in_context(current, [&] {
    if (capture_forbids()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    const size_t bytes = allocations.at(address);
    munmap(host(address), bytes);
    allocated_bytes -= bytes;
    allocations.erase(address);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
  return in_context(current, [&] {
    *address = new char[bytes];
    return CUDA_SUCCESS;
  });
}

CUresult cuMemFreeHost(void* address) {
  return in_context(current, [&] {
    delete[] static_cast<char*>(address);
    return CUDA_SUCCESS;
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return defer(stream, [=] { std::memcpy(host(to), from, bytes); });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return defer(stream, [=] { std::memcpy(to, host(from), bytes); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return defer(stream, [=] { std::memcpy(host(to), host(from), bytes); });
}

CUresult cuStreamCreate(CUstream* stream, unsigned) { return create(stream, {current, {}}); }

CUresult cuStreamDestroy(CUstream stream) { return destroy(stream); }

CUresult cuStreamSynchronize(CUstream stream) {
  return in_context(stream->context, [&] {
    if (capture_forbids()) return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
    for (const auto& work : stream->pending) work();
    stream->pending.clear();
    hosts_lead = 0;
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleLoadData(CUmodule* module, const void*) {
  return in_context(current, [&] {
    *module = new CUmod_st;
    ++loaded_modules;
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleUnload(CUmodule module) {
  return in_context(current, [&] {
    delete module;
    --loaded_modules;
    return CUDA_SUCCESS;
  });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule, const char* name) {
  return in_context(current, [&] {
    if (std::string(name) == "absent") return CUDA_ERROR_NOT_FOUND;
    *function = new CUfunc_st{current, name};
    return CUDA_SUCCESS;
  });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
  return in_context(function->context, [&] {
    if (attribute != CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)
      return CUDA_ERROR_INVALID_VALUE;
    function->shared_limit = value;
    return CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernel(CUfunction function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        CUstream stream, void** parameters, void** extra) {
  if (function->context != stream->context || parameters != nullptr || grid_y > 65535 ||
      grid_z > 65535 || block_y * block_z != 1 || shared_bytes > function->shared_limit ||
      extra[0] != CU_LAUNCH_PARAM_BUFFER_POINTER || extra[2] != CU_LAUNCH_PARAM_BUFFER_SIZE ||
      extra[4] != CU_LAUNCH_PARAM_END) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  std::string line = function->name + " ";
  for (const unsigned value : {grid_x, grid_y, grid_z, block_x, shared_bytes})
    line += std::to_string(value) + " ";
  for (size_t index = 0; index < *static_cast<size_t*>(extra[3]); ++index) {
    const unsigned char byte = static_cast<unsigned char*>(extra[1])[index];
    line += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return defer(stream, [line, in_graph = stream->captured != nullptr] {
    if (!in_graph) hand_over();
    microseconds += kKernelMicroseconds;
    launches += line + "\n";
  });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters,
                          void** extra) {
  if (config->numAttrs != 1 ||
      config->attrs->id != CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  early_starts += config->attrs->value.programmaticStreamSerializationAllowed;
  return cuLaunchKernel(function, config->gridDimX, config->gridDimY, config->gridDimZ,
                        config->blockDimX, config->blockDimY, config->blockDimZ,
                        config->sharedMemBytes, config->hStream, parameters, extra);
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) { return create(graph); }

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* awaited,
                              size_t count, const CUDA_KERNEL_NODE_PARAMS* kernel) {
  if (count > 1 || (count == 1 && *awaited != graph->nodes.back().get()))
    return CUDA_ERROR_INVALID_VALUE;
  graph->edges += count;
  *node = graph->nodes.emplace_back(new CUgraphNode_st{graph, graph->nodes.size()}).get();
  CUstream_st into_graph{current, {}, graph};
  return cuLaunchKernel(kernel->func, kernel->gridDimX, kernel->gridDimY, kernel->gridDimZ,
                        kernel->blockDimX, kernel->blockDimY, kernel->blockDimZ,
                        kernel->sharedMemBytes, &into_graph, kernel->kernelParams, kernel->extra);
}

CUresult cuGraphAddDependencies_v2(CUgraph graph, const CUgraphNode* from, const CUgraphNode* to,
                                   const CUgraphEdgeData* edge, size_t count) {
  if (count != 1 || (*from)->graph != graph || (*from)->place + 1 != (*to)->place ||
      edge->type != CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC ||
      edge->from_port != CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC || edge->to_port != 0) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  ++graph->edges;
  ++early_starts;
  return CUDA_SUCCESS;
}

// A large fill is counted and not made.
CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
  if (bytes < 64 << 20) return defer(stream, [=] { std::memset(host(to), value, bytes); });
  return defer(stream, [] {
    microseconds += kFillMicroseconds;
    hosts_lead += kFillMicroseconds;
    ++large_fills;
  });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
  return flags & CU_EVENT_DISABLE_TIMING ? CUDA_ERROR_INVALID_VALUE : create(event);
}

CUresult cuEventDestroy(CUevent event) { return destroy(event); }

CUresult cuEventRecord(CUevent event, CUstream stream) {
  *event = {.recorded = true};
  return defer(stream, [event] { event->microseconds = microseconds; });
}

// As a driver before CUDA 12.8, it has no _v2.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float* ms, CUevent start, CUevent end) {
  return in_context(current, [&] {
    if (!start->recorded || !end->recorded) return CUDA_ERROR_INVALID_HANDLE;
    if (start->microseconds < 0 || end->microseconds < 0) return CUDA_ERROR_NOT_READY;
    *ms = (end->microseconds - start->microseconds) / 1000;
    return CUDA_SUCCESS;
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  *status = CU_STREAM_CAPTURE_STATUS_NONE;
  return in_context(stream->context, [] { return CUDA_SUCCESS; });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long flags) {
  const bool is_chain = graph->nodes.empty() || graph->edges + 1 == graph->nodes.size();
  return flags == 0 && is_chain ? create(executable, {*graph}) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  if (graphs_fail) return CUDA_ERROR_OUT_OF_MEMORY;
  return defer(stream, [all = executable->work] {
    hand_over();
    for (const auto& work : all) work();
  });
}

CUresult cuGraphDestroy(CUgraph graph) { return destroy(graph); }
CUresult cuGraphExecDestroy(CUgraphExec executable) { return destroy(executable); }

}  // extern "C"
