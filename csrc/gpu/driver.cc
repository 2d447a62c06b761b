#include "gpu/driver.h"

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <stdexcept>

#include "gpu/library.h"

namespace ckconv::gpu {
namespace {

constexpr uint32_t kAmdVendor = 0x1002;
constexpr uint32_t kNvidiaVendor = 0x10DE;
// No PCI vendor has this id, so simulated memory is never taken for a real AMD GPU's.
constexpr uint32_t kSimulatedVendor = 0xFFFF;

#define CKCONV_DECLARE(name, Result, ...) Result (*name)(__VA_ARGS__) = nullptr;
#define CKCONV_REQUIRE(name, ...) library.require(#name, name);
#define CKCONV_FIND(name, ...) library.find(#name, name);
#define CKCONV_REQUIRE_HIP(name, hip, cuda, ...) library.require(#hip, name);
#define CKCONV_REQUIRE_CUDA(name, hip, cuda, ...) library.require(#cuda, name);
#define CKCONV_FIND_HIP(name, hip, cuda, ...) library_.require(#hip, calls.name);
#define CKCONV_FIND_CUDA(name, hip, cuda, ...) library_.require(#cuda, calls.name);

template <size_t kSize>
std::string text_of(const char (&field)[kSize]) {
  return {field, strnlen(field, kSize)};
}

// A launch's `extra`, which points into this object.
class ExtraArguments {
 public:
  ExtraArguments(const KernelCall& call, uintptr_t end)
      : size_(call.arguments.size()),
        list_{reinterpret_cast<void*>(kArgumentBuffer),
              const_cast<std::byte*>(call.arguments.data()),
              reinterpret_cast<void*>(kArgumentSize),
              &size_,
              reinterpret_cast<void*>(call.tensors.empty() ? end : kDeclaredTensors),
              const_cast<DeclaredTensor*>(call.tensors.data()),
              reinterpret_cast<void*>(end)} {}
  ExtraArguments(const ExtraArguments&) = delete;

  void** list() { return list_; }

 private:
  size_t size_;
  void* list_[7];
};

// From RDNA on, HIP counts workgroup processors of two units each, unless it is told not to.
int compute_units_of(const HipDeviceProperties& properties) {
  const char* setting = std::getenv("GPU_ENABLE_WGP_MODE");
  const bool in_pairs = setting == nullptr || *setting == '\0' ||
                        std::strcmp(setting, "true") == 0 || std::atoi(setting) != 0;
  const bool is_rdna = text_of(properties.gcnArchName).starts_with("gfx1");
  return properties.multiProcessorCount * (is_rdna && in_pairs ? 2 : 1);
}

class Hip final : public Driver {
 public:
  Hip(const std::string& device_kind, uint32_t vendor, const Library& library) : library_(library) {
    kind = device_kind;
    vendor_id = vendor;
    arguments_end = kHipArgumentsEnd;
    CKCONV_SHARED_CALLS(CKCONV_REQUIRE_HIP)
    CKCONV_HIP_CALLS(CKCONV_REQUIRE)
    checks_tensors = library.find("ckconvSimLastError", simulator_error_);
    find_devices();
  }

  Binding open(int index) const override { return index; }

  Binding bound() const override {
    int index = 0;
    check(hipGetDevice(&index), "read the current device");
    return index;
  }

  int bind(Binding binding) const override { return hipSetDevice(static_cast<int>(binding)); }

  // HIP lets a launch ask for all of the shared memory.
  void allow_shared_bytes(Function, int) const override {}

  TimingCalls timing_calls() const override {
    TimingCalls calls;
    CKCONV_TIMING_CALLS(CKCONV_FIND_HIP)
    return calls;
  }

 private:
  // Only host functions are documented here. A module's function takes the same path in HIP as a
  // captured hipModuleLaunchKernel does, which copies the arguments too.
  GraphNode append(Graph graph, GraphNode last, const KernelCall& call) const override {
    ExtraArguments extra(call, arguments_end);
    const auto [x, y, z] = call.grid;
    const HipKernelNode kernel{.blockDim = {call.threads, 1, 1},
                               .extra = extra.list(),
                               .func = call.function,
                               .gridDim = {x, y, z},
                               .kernelParams = nullptr,
                               .sharedMemBytes = call.shared_bytes};
    const size_t awaited = last != nullptr;
    GraphNode node = nullptr;
    check(hipGraphAddKernelNode(&node, graph, awaited ? &last : nullptr, awaited, &kernel),
          "add a kernel to a graph");
    return node;
  }

  bool has_last_error() const override { return hipPeekAtLastError() != 0; }
  void clear_last_error() const override { hipGetLastError(); }

  DeviceInfo describe(int index) const override {
    HipDeviceProperties properties{};
    check(hipGetDevicePropertiesR0600(&properties, index), "describe the device");
    const std::string with_features = text_of(properties.gcnArchName);  // "gfx942:sramecc+:xnack-"
    return {text_of(properties.name), with_features.substr(0, with_features.find(':')),
            compute_units_of(properties), properties.integrated != 0};
  }

  std::string explain(int code) const override {
    const char* text = hipGetErrorString(code);
    std::string reason = text != nullptr ? text : "error " + std::to_string(code);
    const char* detail = simulator_error_ != nullptr ? simulator_error_() : nullptr;
    return detail != nullptr && *detail != '\0' ? reason + ": " + detail : reason;
  }

  const Library library_;
  CKCONV_HIP_CALLS(CKCONV_DECLARE)
  const char* (*simulator_error_)() = nullptr;
};

class Cuda final : public Driver {
 public:
  explicit Cuda(const Library& library) : library_(library) {
    kind = "cuda";
    vendor_id = kNvidiaVendor;
    arguments_end = kCudaArgumentsEnd;
    CKCONV_SHARED_CALLS(CKCONV_REQUIRE_CUDA)
    CKCONV_CUDA_CALLS(CKCONV_REQUIRE)
    CKCONV_CUDA_OVERLAP_CALLS(CKCONV_FIND)
    find_devices();
  }

  // The primary context is the one that the CUDA runtime, and so PyTorch, uses.
  Binding open(int index) const override {
    Context context = nullptr;
    check(cuDevicePrimaryCtxRetain(&context, handle_of(index)), "open the device");
    return reinterpret_cast<Binding>(context);
  }

  Binding bound() const override {
    Context context = nullptr;
    check(cuCtxGetCurrent(&context), "read the current context");
    return reinterpret_cast<Binding>(context);
  }

  int bind(Binding binding) const override {
    return cuCtxSetCurrent(reinterpret_cast<Context>(binding));
  }

  void allow_shared_bytes(Function function, int bytes) const override {
    if (bytes == 0) return;
    // The default is 48 KB less the kernel's static share, so even a smaller size may need this.
    check(cuFuncSetAttribute(function, kCudaDynamicSharedLimit, bytes), "grant the shared memory");
  }

  void launch(const KernelCall& call, Stream stream) const override {
    if (!overlaps(call)) return Driver::launch(call, stream);
    CudaLaunchAttribute early{kCudaMayStartEarly, {}, 1, {}};
    const auto [x, y, z] = call.grid;
    const CudaLaunch config{x, y, z, call.threads, 1, 1, call.shared_bytes, stream, &early, 1};
    ExtraArguments extra(call, arguments_end);
    check(cuLaunchKernelEx(&config, call.function, nullptr, extra.list()), "launch a kernel");
  }

  TimingCalls timing_calls() const override {
    TimingCalls calls;
    CKCONV_TIMING_CALLS(CKCONV_FIND_CUDA)
    return calls;
  }

 private:
  bool overlaps(const KernelCall& call) const {
    return call.overlaps && cuGraphAddDependencies_v2 != nullptr;
  }

  GraphNode append(Graph graph, GraphNode last, const KernelCall& call) const override {
    ExtraArguments extra(call, arguments_end);
    const auto [x, y, z] = call.grid;
    const CudaKernelNode kernel{
        call.function, x, y, z, call.threads, 1, 1, call.shared_bytes, nullptr, extra.list(), {}};
    const bool early = last != nullptr && overlaps(call);
    const size_t awaited = last != nullptr && !early;
    GraphNode node = nullptr;
    check(cuGraphAddKernelNode_v2(&node, graph, awaited ? &last : nullptr, awaited, &kernel),
          "add a kernel to a graph");
    if (early) {
      const CudaEdge edge{kCudaEarlyPort, 0, kCudaEarlyEdge, {}};
      check(cuGraphAddDependencies_v2(graph, &last, &node, &edge, 1), "order a graph's kernels");
    }
    return node;
  }

  int handle_of(int index) const {
    int device = 0;
    check(cuDeviceGet(&device, index), "find the device");
    return device;
  }

  DeviceInfo describe(int index) const override {
    const int device = handle_of(index);
    const auto attribute = [&](int which) {
      int value = 0;
      check(cuDeviceGetAttribute(&value, which, device), "describe the device");
      return value;
    };
    char name[256] = {};
    check(cuDeviceGetName(name, sizeof name, device), "describe the device");
    const int capability = attribute(kCudaMajorVersion) * 10 + attribute(kCudaMinorVersion);
    return {text_of(name), "sm_" + std::to_string(capability), attribute(kCudaMultiprocessors),
            attribute(kCudaIntegrated) != 0, attribute(kCudaUnitSharedBytes)};
  }

  std::string explain(int code) const override {
    const char* text = nullptr;
    cuGetErrorString(code, &text);
    return text != nullptr ? text : "error " + std::to_string(code);
  }

  const Library library_;
  CKCONV_CUDA_CALLS(CKCONV_DECLARE)
  CKCONV_CUDA_OVERLAP_CALLS(CKCONV_DECLARE)
};

const Driver* load(const std::string& kind) {
  if (kind == "hip") return new Hip(kind, kAmdVendor, hip_library());
  if (kind == "sim") return new Hip(kind, kSimulatedVendor, simulator_library());
  if (kind == "cuda") return new Cuda(cuda_library());
  throw std::invalid_argument("there is no driver of the kind " + kind);
}

}  // namespace

void Driver::check(int code, const char* action) const {
  if (code != 0) throw std::runtime_error(kind + " could not " + action + ": " + explain(code));
}

void Driver::launch(const KernelCall& call, Stream stream) const {
  ExtraArguments extra(call, arguments_end);
  const auto [x, y, z] = call.grid;
  check(launch_kernel(call.function, x, y, z, call.threads, 1, 1, call.shared_bytes, stream,
                      nullptr, extra.list()),
        "launch a kernel");
}

// Node by node: during a capture, no other thread could wait for the device, or on HIP even copy.
GraphExec Driver::build_graph(std::span<const KernelCall> calls) const {
  Graph created = nullptr;
  check(create_graph(&created, 0), "create a graph");
  const Held<Graph> graph(created, destroy_graph);
  GraphNode last = nullptr;
  for (const KernelCall& call : calls) last = append(created, last, call);
  GraphExec executable = nullptr;
  check(instantiate(&executable, created, 0), "instantiate a graph");
  return executable;
}

// For the null stream, the call fails while a blocking stream is captured.
bool Driver::may_be_captured(Stream stream) const {
  int status = kNotCaptured;
  return capture_status(stream, &status) != 0 || status != kNotCaptured;
}

void Driver::find_devices() {
  const LastErrorGuard guard(*this);
  int count = 0;
  int code = init(0);
  if (code == 0) code = device_count(&count);
  // With no GPU, hipInit reports an invalid device, and not the documented kNoDevice.
  if (code != kNoDevice && code != kInvalidDevice) check(code, "start");
  if (code != 0 || count == 0)
    throw std::runtime_error("the driver is installed, but found no GPU");
  for (int index = 0; index < count; ++index) devices_.push_back(describe(index));
}

const Driver& driver(std::string_view name) {
  static std::mutex mutex;
  static auto* drivers = new std::map<std::string, const Driver*>;
  const std::lock_guard lock(mutex);
  const std::string kind(name);
  const Driver*& loaded = (*drivers)[kind];
  if (loaded == nullptr) loaded = load(kind);
  return *loaded;
}

}  // namespace ckconv::gpu
