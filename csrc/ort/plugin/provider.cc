#include "ort/plugin/provider.h"

#include <string_view>

#include "ort/domain.h"
#include "ort/gpu_executor.h"
#include "ort/plugin/kernels.h"

namespace ckconv::ort {
namespace {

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

bool is_our_op(const OrtNode* node) {
  return domain_of(node) == kDomain && op_names().contains(op_type_of(node));
}

// The runtime can select us without adding our ops to the options, or they may lack an alias.
bool has_kernel(const OrtNode* node, OrtEpGraphSupportInfo* support) {
  const OrtKernelDef* kernel = nullptr;
  check(ep_api::EpGraphSupportInfo_LookUpKernel(support, node, &kernel));
  return kernel != nullptr;
}

// On the CPU, such a node would have the whole tensor copied to it.
bool is_shape_of_ours(const OrtNode* node, OrtEpGraphSupportInfo* support) {
  if (!domain_of(node).empty() || op_type_of(node) != "Shape") return false;
  const OrtValueInfo* tensor = nullptr;
  check(api::Node_GetInputs(node, &tensor, 1));
  const OrtNode* producer = nullptr;
  return succeeded(api::ValueInfo_GetValueProducer(tensor, &producer, nullptr)) &&
         producer != nullptr && is_our_op(producer) && has_kernel(producer, support);
}

// Refuses what the runtime lets through to a plugin's kernel.
class CheckedExecutor : public Executor {
 public:
  CheckedExecutor(std::unique_ptr<Executor> inner, const PluginStream& stream)
      : inner_(std::move(inner)), stream_(stream) {}

  void run(OrtKernelContext* context, const Plan& plan, std::span<const Tensor> inputs,
           Outputs outputs) const override {
    void* stream = nullptr;
    check(api::KernelContext_GetGPUComputeStream(context, &stream));
    // The session's memory is reused, and its copies are made, in the order of its own stream.
    if (stream != stream_.handle()) {
      throw std::invalid_argument("the run options name a stream that is not the session's");
    }
    for (const Tensor& tensor : inputs) {
      if (tensor.data == nullptr && element_count(tensor.shape) != 0) {
        throw std::runtime_error("an input of shape [" + joined(tensor.shape) +
                                 "] has no memory; the device was full when it was made");
      }
    }
    inner_->run(context, plan, inputs, outputs);
  }

  void read(OrtKernelContext* context, const void* tensor, Bytes& bytes) const override {
    inner_->read(context, tensor, bytes);
  }

  void write(OrtKernelContext* context, const Bytes& bytes, void* tensor) const override {
    inner_->write(context, bytes, tensor);
  }

 private:
  std::unique_ptr<Executor> inner_;
  const PluginStream& stream_;
};

}  // namespace

PluginProvider::PluginProvider(PluginDevice& device, PluginOptions options, const OrtLogger* logger)
    : SyncingEp{},
      device_(device),
      options_(std::move(options)),
      stream_(device.stream(options_.callers_stream)),
      logger_(logger) {
  ort_version_supported = kVersion;
  GetName = [](const Ep*) { return kPluginProvider; };
  GetCapability = [](Ep* self, const OrtGraph* graph, OrtEpGraphSupportInfo* support) {
    return guarded([&] { static_cast<PluginProvider*>(self)->claim_nodes(graph, support); });
  };
  GetKernelRegistry = [](Ep*, const OrtKernelRegistry** registry) {
    return guarded([&] { *registry = standard_kernels(); });
  };
  OnRunStart = [](Ep* self, const OrtRunOptions*) {
    const auto* provider = static_cast<PluginProvider*>(self);
    return guarded([&] { provider->stream_.begin_run(provider->options_.allows_replay); });
  };
  OnRunEnd = [](Ep* self, const OrtRunOptions*, bool wait) {
    return guarded([&] {
      const PluginStream& stream = static_cast<PluginProvider*>(self)->stream_;
      stream.end_run();
      if (wait) stream.wait();
    });
  };
  Sync = [](Ep* self) {
    return guarded([&] { static_cast<PluginProvider*>(self)->device_.device().synchronize(); });
  };
  CreateAllocator = [](Ep* self, const OrtMemoryInfo*, Allocator** allocator) -> OrtStatus* {
    *allocator = &static_cast<PluginProvider*>(self)->stream_.allocator();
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
  return std::make_unique<CheckedExecutor>(
      make_gpu_executor(node, provider.device_.device(), provider.options_.pack_folder),
      provider.stream_);
}

const PluginProvider& PluginProvider::of(const OrtKernelInfo* info) {
  const Ep* provider = nullptr;
  check(ep_api::KernelInfo_GetEp(info, &provider));
  return *static_cast<const PluginProvider*>(provider);
}

void PluginProvider::claim_nodes(const OrtGraph* graph, OrtEpGraphSupportInfo* support) const {
  // No listed device can hide from the runtime's selection policies, so the simulator stays idle
  // unless the options name it.
  if (device_.device().simulated() && options_.device != device_.device().spec()) return;
  size_t count = 0;
  check(api::Graph_GetNumNodes(graph, &count));
  if (count == 0) return;
  std::vector<const OrtNode*> nodes(count);
  check(api::Graph_GetNodes(graph, nodes.data(), count));
  size_t without_kernel = 0;
  for (const OrtNode* node : nodes) {
    if (is_our_op(node) ? has_kernel(node, support) : is_shape_of_ours(node, support)) {
      check(ep_api::EpGraphSupportInfo_AddSingleNode(support, node));
    } else if (is_our_op(node)) {
      ++without_kernel;
    }
  }
  if (without_kernel == 0) return;
  const std::string warning =
      device_.device().spec() + " leaves " + std::to_string(without_kernel) +
      " of ckconv's nodes to their fallback functions, since the session options lack their ops; "
      "ckconv_ort.register adds them";
  check(api::Logger_LogMessage(logger_, kWarning, warning.c_str(), "plugin_provider.cc", __LINE__,
                               __func__));
}

}  // namespace ckconv::ort
