#include "ort/plugin_provider.h"

#include <algorithm>
#include <string_view>

#include "ort/domain.h"
#include "ort/gpu_executor.h"

namespace ckconv::ort {
namespace {

constexpr const char* kDeviceEntry = "ckconv.device";

// MemcpyFromHost and MemcpyToHost. Without them, a node fed by a CPU node gets a host pointer.
class CopyKernel : public KernelImpl {
 public:
  explicit CopyKernel(const PluginDevice& device) : KernelImpl{}, device_(device) {
    ort_version_supported = kPluginApiVersion;
    Compute = [](KernelImpl* self, OrtKernelContext* context) {
      return guarded([&] {
        const OrtValue* from = input(context, 0);
        static_cast<CopyKernel*>(self)->device_.copy(from, output(context, tensor_of(from).shape));
      });
    };
    Release = [](KernelImpl* self) { delete static_cast<CopyKernel*>(self); };
  }

 private:
  const PluginDevice& device_;
};

void add_copy_kernel(OrtKernelRegistry* registry, bool to_host, ep_api::CreateKernel create) {
  OrtKernelDefBuilder* builder = nullptr;
  check(ep_api::CreateKernelDefBuilder(&builder));
  const Owned<OrtKernelDefBuilder, ep_api::ReleaseKernelDefBuilder> builder_owner(builder);
  check(ep_api::KernelDefBuilder_SetOperatorType(builder,
                                                 to_host ? "MemcpyToHost" : "MemcpyFromHost"));
  check(ep_api::KernelDefBuilder_SetDomain(builder, ""));
  check(ep_api::KernelDefBuilder_SetSinceVersion(builder, 1, 1));
  check(ep_api::KernelDefBuilder_SetExecutionProvider(builder, kPluginProvider));
  check(to_host ? ep_api::KernelDefBuilder_SetOutputMemType(builder, 0, kHostOutput)
                : ep_api::KernelDefBuilder_SetInputMemType(builder, 0, kHostInput));
  OrtKernelDef* definition = nullptr;
  check(ep_api::KernelDefBuilder_Build(builder, &definition));
  const Owned<OrtKernelDef, ep_api::ReleaseKernelDef> definition_owner(definition);
  check(ep_api::KernelRegistry_AddKernel(registry, definition, create, nullptr));
}

bool is_ours(const OrtNode* node) {
  const char* domain = nullptr;
  const char* op_type = nullptr;
  check(api::Node_GetDomain(node, &domain));
  check(api::Node_GetOperatorType(node, &op_type));
  return std::string_view(domain) == kDomain &&
         std::ranges::any_of(op_types(), [&](const OpType& type) {
           return std::string_view(op_type) == type.name;
         });
}

}  // namespace

PluginProvider::PluginProvider(PluginDevice& device, const OrtSessionOptions* options)
    : Ep{},
      device_(device),
      pack_folder_(config_entry(options, kPackEntry).value_or("")),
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
    return guarded([&] { *registry = copy_kernels(); });
  };
  OnRunEnd = [](Ep* self, const OrtRunOptions*, bool wait) {
    return guarded([&] {
      if (wait) static_cast<PluginProvider*>(self)->device_.device().synchronize();
    });
  };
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

const OrtKernelRegistry* PluginProvider::copy_kernels() {
  static const OrtKernelRegistry* kernels = [] {
    const auto create = [](void*, const OrtKernelInfo* info, KernelImpl** kernel) {
      return guarded([&] { *kernel = new CopyKernel(of(info).device_); });
    };
    OrtKernelRegistry* registry = nullptr;
    check(ep_api::CreateKernelRegistry(&registry));
    for (const bool to_host : {false, true}) add_copy_kernel(registry, to_host, create);
    return registry;
  }();
  return kernels;
}

void PluginProvider::claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support) const {
  size_t count = 0;
  check(api::Graph_GetNumNodes(graph, &count));
  if (!takes_nodes_ || count == 0) return;
  std::vector<const OrtNode*> nodes(count);
  check(api::Graph_GetNodes(graph, nodes.data(), count));
  for (const OrtNode* node : nodes) {
    if (is_ours(node)) check(ep_api::EpGraphSupportInfo_AddSingleNode(support, node));
  }
}

}  // namespace ckconv::ort
