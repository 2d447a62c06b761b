#include "ort/plugin_provider.h"

#include <charconv>
#include <string_view>

#include "ort/domain.h"
#include "ort/gpu_executor.h"
#include "ort/plugin_kernels.h"

namespace ckconv::ort {
namespace {

constexpr const char* kDeviceEntry = "ckconv.device";
constexpr const char* kStreamEntry = "ckconv.stream";
constexpr const char* kReplayEntry = "ckconv.replay";

bool allows_replay(const OrtSessionOptions* options) {
  const std::string text = config_entry(options, kReplayEntry).value_or("1");
  if (text != "0" && text != "1") {
    throw std::invalid_argument(std::string(kReplayEntry) + " is '" + text + "', not 0 or 1");
  }
  return text == "1";
}

std::optional<gpu::Stream> callers_stream(const OrtSessionOptions* options) {
  const std::optional<std::string> text = config_entry(options, kStreamEntry);
  if (!text) return std::nullopt;
  uintptr_t handle = 0;
  const char* end = text->data() + text->size();
  const auto [rest, error] = std::from_chars(text->data(), end, handle);
  if (error != std::errc() || rest != end) {
    throw std::invalid_argument(std::string(kStreamEntry) + " is '" + *text +
                                "', not a stream's handle as a decimal number");
  }
  if (handle == gpu::kPerThreadStream) {
    throw std::invalid_argument(std::string(kStreamEntry) +
                                " names the per-thread stream, but any thread may run a session");
  }
  return reinterpret_cast<gpu::Stream>(handle);
}

std::string_view domain_of(const OrtNode* node) {
  const char* domain = nullptr;
  check(api::Node_GetDomain(node, &domain));
  return domain;
}

std::string_view op_type_of(const OrtNode* node) {
  const char* op_type = nullptr;
  check(api::Node_GetOperatorType(node, &op_type));
  return op_type;
}

bool is_ours(const OrtNode* node) {
  return domain_of(node) == kDomain && op_names().contains(op_type_of(node));
}

// On the CPU, such a node would have the whole tensor copied to it.
bool is_shape_of_ours(const OrtNode* node) {
  if (!domain_of(node).empty() || op_type_of(node) != "Shape") return false;
  const OrtValueInfo* tensor = nullptr;
  check(api::Node_GetInputs(node, &tensor, 1));
  const OrtNode* producer = nullptr;
  return succeeded(api::ValueInfo_GetValueProducer(tensor, &producer, nullptr)) &&
         producer != nullptr && is_ours(producer);
}

}  // namespace

PluginProvider::PluginProvider(PluginDevice& device, const OrtSessionOptions* options)
    : Ep{},
      device_(device),
      stream_(device.stream(callers_stream(options))),
      pack_folder_(config_entry(options, kPackEntry).value_or("")),
      replays_(allows_replay(options)),
      // No listed device can hide from the runtime's selection policies, so the simulator stays
      // idle unless the options name it.
      takes_nodes_(!device.device().simulated() ||
                   config_entry(options, kDeviceEntry) == device.device().spec()) {
  ort_version_supported = kPluginApiVersion;
  GetName = [](const Ep*) { return kPluginProvider; };
  GetCapability = [](Ep* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
    return guarded([&] { static_cast<PluginProvider*>(self)->claim_nodes(graph, support); });
  };
  GetKernelRegistry = [](Ep*, const OrtKernelRegistry** registry) {
    return guarded([&] { *registry = standard_kernels(); });
  };
  OnRunStart = [](Ep* self, const OrtRunOptions*) {
    const auto* provider = static_cast<PluginProvider*>(self);
    return guarded([&] { provider->stream_.begin_run(provider->replays_); });
  };
  OnRunEnd = [](Ep* self, const OrtRunOptions*, bool wait) {
    return guarded([&] {
      const PluginStream& stream = static_cast<PluginProvider*>(self)->stream_;
      stream.end_run();
      if (wait) stream.wait();
    });
  };
  CreateAllocator = [](Ep* self, const OrtMemoryInfo*, Allocator** allocator) -> OrtStatus* {
    *allocator = &static_cast<PluginProvider*>(self)->stream_;
    return nullptr;
  };
  CreateSyncStreamForDevice = [](Ep* self, const OrtMemoryDevice*, SyncStreamImpl** created) {
    return guarded([&] {
      PluginStream& stream = static_cast<PluginProvider*>(self)->stream_;
      stream.handle();  // Here a failure can still be reported.
      *created = &stream;
    });
  };
  stream_.open();
}

std::unique_ptr<Executor> PluginProvider::make_executor(const Node& node) {
  const PluginProvider& provider = of(node.info);
  return make_gpu_executor(node, provider.device_.device(), provider.pack_folder_);
}

const PluginProvider& PluginProvider::of(const OrtKernelInfo* info) {
  const Ep* provider = nullptr;
  check(ep_api::KernelInfo_GetEp(info, &provider));
  return *static_cast<const PluginProvider*>(provider);
}

void PluginProvider::claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support) const {
  size_t count = 0;
  check(api::Graph_GetNumNodes(graph, &count));
  if (!takes_nodes_ || count == 0) return;
  std::vector<const OrtNode*> nodes(count);
  check(api::Graph_GetNodes(graph, nodes.data(), count));
  for (const OrtNode* node : nodes) {
    if (is_ours(node) || is_shape_of_ours(node)) {
      check(ep_api::EpGraphSupportInfo_AddSingleNode(support, node));
    }
  }
}

}  // namespace ckconv::ort
