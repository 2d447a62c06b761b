#include "ort/domain.h"

#include <algorithm>
#include <charconv>
#include <deque>
#include <map>
#include <mutex>
#include <string_view>
#include <tuple>
#include <utility>

#include "ort/gpu_executor.h"
#include "ort/kernel.h"
#include "ort/plugin/provider.h"
#include "ort/shape_inference.h"

namespace ckconv::ort {
namespace {

// Holds the pack that the options named when the ops were registered.
constexpr const char* kRegisteredEntry = "ckconv.registered_pack";
// The runtime builds a schema for each name in every session, so a host may leave aliases out.
constexpr const char* kLastAliasEntry = "ckconv.last_alias";
constexpr const char* kCpuProvider = "CPUExecutionProvider";

struct Provider {
  const char* name;
  MakeExecutor make_executor;
};

// A type for each attribute that gives an operand's.
using Typing = std::map<std::string_view, DType>;

// Where an op's operands vary, the runtime checks at most X. The kernel checks the rest.
std::span<const Operand> fixed_inputs(const OpType& type) {
  return std::span(type.inputs).first(type.aliases ? !type.inputs.empty() : type.inputs.size());
}

std::vector<Typing> typings(const OpType& type) {
  std::vector<Typing> all(1);
  for (const auto operands : {fixed_inputs(type), std::span<const Operand>(type.outputs)}) {
    for (const Operand& operand : operands) {
      if (operand.type_attribute.empty() || all[0].contains(operand.type_attribute)) continue;
      const auto attribute =
          std::ranges::find(type.attributes, operand.type_attribute, &AttributeType::name);
      for (const Typing& shorter : std::exchange(all, {})) {
        for (const DType dtype : attribute->dtypes)
          all.emplace_back(shorter)[operand.type_attribute] = dtype;
      }
    }
  }
  return all;
}

std::vector<int> element_types(std::span<const Operand> operands, const Typing& typing) {
  std::vector<int> types;
  for (const Operand& operand : operands) {
    const std::string_view attribute = operand.type_attribute;
    types.push_back(attribute.empty() ? operand.element_type
                                      : static_cast<int>(typing.at(attribute)));
  }
  return types;
}

class TypedOp : public CustomOp {
 public:
  TypedOp(const char* name, const OpType& type, const Typing& typing, const Provider& provider)
      : CustomOp{},
        name_(name),
        type_(type),
        input_types_(element_types(fixed_inputs(type), typing)),
        output_types_(element_types(type.outputs, typing)),
        provider_(provider) {
    version = kCustomOpApiVersion;
    GetName = [](const CustomOp* op) { return self(op).name_; };
    GetExecutionProviderType = [](const CustomOp* op) { return self(op).provider_.name; };
    describe_inputs();
    GetOutputTypeCount = [](const CustomOp* op) { return self(op).output_types_.size(); };
    GetOutputType = [](const CustomOp* op, size_t index) { return self(op).output_types_[index]; };
    GetOutputCharacteristic = [](const CustomOp*, size_t) { return kRequired; };
    InferOutputShapeFn = [](const CustomOp* op, OrtShapeInferContext* context) {
      return guarded([&] { infer_outputs(self(op).type_, context); });
    };
    CreateKernelV2 = [](const CustomOp* op, const OrtApi*, const OrtKernelInfo* info,
                        void** kernel) {
      const TypedOp& typed = self(op);
      return guarded([&] {
        *kernel = new Kernel(typed.type_, typed.output_types_, info, typed.provider_.make_executor);
      });
    };
    KernelComputeV2 = [](void* kernel, OrtKernelContext* context) {
      return guarded([&] { static_cast<const Kernel*>(kernel)->compute(context); });
    };
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
    if (type.overwrites && std::string_view(provider.name) == kCpuProvider) {
      // The runtime's call does not say which op it asks about.
      constexpr int kResidual = 3;
      if (type.overwrites != kResidual) throw std::logic_error("only a residual is overwritten");
      GetMayInplace = [](int** inputs, int** outputs) -> size_t {
        static int residual = kResidual, y = 0;
        *inputs = &residual;
        *outputs = &y;
        return 1;
      };
      ReleaseMayInplace = [](int*, int*) {};
    }
    if (type.is_view) {
      GetAliasMap = [](int** inputs, int** outputs) -> size_t {
        static int first = 0;
        *inputs = *outputs = &first;
        return 1;
      };
      ReleaseAliasMap = [](int*, int*) {};
    }
  }

 private:
  static const TypedOp& self(const CustomOp* op) { return *static_cast<const TypedOp*>(op); }

  // Null for the variadic input.
  const Operand* operand(size_t index) const {
    return index < input_types_.size() ? &type_.inputs[index] : nullptr;
  }

  void describe_inputs() {
    GetInputTypeCount = [](const CustomOp* op) {
      return self(op).input_types_.size() + (self(op).type_.aliases > 0);
    };
    GetInputType = [](const CustomOp* op, size_t index) {
      return self(op).operand(index) ? self(op).input_types_[index] : kAnyType;
    };
    GetInputCharacteristic = [](const CustomOp* op, size_t index) {
      return self(op).operand(index) ? kRequired : kVariadic;
    };
    GetInputMemoryType = [](const CustomOp* op, size_t index) {
      const Operand* fixed = self(op).operand(index);
      return fixed && fixed->on_host ? kHostInput : kProviderMemory;
    };
    GetVariadicInputMinArity = [](const CustomOp*) { return 1; };
    GetVariadicInputHomogeneity = [](const CustomOp*) { return 0; };
  }

  const char* name_;
  const OpType& type_;
  std::vector<int> input_types_;
  std::vector<int> output_types_;
  const Provider& provider_;
};

// One domain holds the kernels of every provider, since the runtime drops a second of one name.
class Domain {
 public:
  Domain(bool for_gpu, const std::string& rocm_pack, int last_alias)
      : providers_{{kCpuProvider, make_cpu_executor},
                   {"ROCMExecutionProvider",
                    [rocm_pack](const Node& node) { return make_rocm_executor(node, rocm_pack); }},
                   {kPluginProvider, PluginProvider::make_executor}} {
    check(api::CreateCustomOpDomain(kDomain, &handle_));
    for (const Provider& provider : providers_) {
      for (const auto& [name, op] : op_names()) {
        // The runtime inlines the function of an op only if no provider has it.
        const bool is_served = &provider == &providers_[0]
                                   ? op.type.has_cpu_kernel
                                   : op.type.has_gpu_kernel && (for_gpu || op.type.has_cpu_kernel);
        if (is_served && op.alias <= last_alias) add(name.c_str(), op.type, provider);
      }
    }
  }

  OrtCustomOpDomain* handle() const { return handle_; }

 private:
  void add(const char* name, const OpType& type, const Provider& provider) {
    for (const Typing& typing : typings(type)) {
      check(api::CustomOpDomain_Add(handle_, &ops_.emplace_back(name, type, typing, provider)));
    }
  }

  std::vector<Provider> providers_;
  std::deque<TypedOp> ops_;
  OrtCustomOpDomain* handle_ = nullptr;
};

int last_alias_of(const OrtSessionOptions* options) {
  const std::optional<std::string> text = config_entry(options, kLastAliasEntry);
  if (!text) return INT_MAX;
  int number = -1;
  const char* end = text->data() + text->size();
  if (std::from_chars(text->data(), end, number).ptr != end || number < 0) {
    throw std::invalid_argument(std::string(kLastAliasEntry) + " is '" + *text +
                                "', not a number from 0 on");
  }
  return number;
}

}  // namespace

OrtCustomOpDomain* custom_op_domain(bool for_gpu, const std::string& rocm_pack, int last_alias) {
  static std::mutex mutex;
  static auto* domains = new std::map<std::tuple<bool, std::string, int>, Domain>;
  const std::lock_guard lock(mutex);
  return domains->try_emplace({for_gpu, rocm_pack, last_alias}, for_gpu, rocm_pack, last_alias)
      .first->second.handle();
}

void register_custom_ops(OrtSessionOptions* options) {
  if (config_entry(options, kRegisteredEntry)) return;
  const std::string pack = config_entry(options, kPackEntry).value_or("");
  const bool for_gpu = !pack.empty() && config_entry(options, kDeviceEntry) != "cpu";
  check(api::AddCustomOpDomain(options, custom_op_domain(for_gpu, pack, last_alias_of(options))));
  check(api::AddSessionConfigEntry(options, kRegisteredEntry, pack.c_str()));
}

}  // namespace ckconv::ort
