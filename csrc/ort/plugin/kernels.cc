#include "ort/plugin/kernels.h"

#include <algorithm>

#include "ort/plugin/provider.h"

namespace ckconv::ort {
namespace {

// `Derived` has a constructor that takes the kernel's info, and `compute`.
template <class Derived>
class StandardKernel : public KernelImpl {
 public:
  static OrtStatus* create(void*, const OrtKernelInfo* info, KernelImpl** kernel) {
    return guarded([&] { *kernel = new Derived(info); });
  }

 protected:
  StandardKernel() : KernelImpl{} {
    ort_version_supported = kPluginApiVersion;
    Compute = [](KernelImpl* self, OrtKernelContext* context) {
      return guarded([&] { static_cast<const Derived*>(self)->compute(context); });
    };
    Release = [](KernelImpl* self) { delete static_cast<Derived*>(self); };
  }
};

// MemcpyFromHost and MemcpyToHost. Without them, a node fed by a CPU node gets a host pointer.
class CopyKernel : public StandardKernel<CopyKernel> {
 public:
  explicit CopyKernel(const OrtKernelInfo* info) : provider_(PluginProvider::of(info)) {}

  void compute(OrtKernelContext* context) const {
    const OrtValue* from = input(context, 0);
    provider_.device().copy(from, output(context, tensor_of(from).shape),
                            provider_.stream().handle());
  }

 private:
  const PluginProvider& provider_;
};

// Writes to the host and reads none of the tensor, so it need not wait for the device.
class ShapeKernel : public StandardKernel<ShapeKernel> {
 public:
  explicit ShapeKernel(const OrtKernelInfo* info)
      : start_(bound(info, "start", 0)), end_(bound(info, "end", INT64_MAX)) {}

  void compute(OrtKernelContext* context) const {
    const Shape shape = tensor_of(input(context, 0)).shape;
    const SlicedAxis axes = SlicedAxis::of(std::ssize(shape), start_, end_, 1);
    auto* sizes = static_cast<int64_t*>(data_of(output(context, {axes.count})));
    std::copy_n(shape.begin() + axes.first, axes.count, sizes);
  }

 private:
  static int64_t bound(const OrtKernelInfo* info, const char* name, int64_t absent) {
    int64_t value = 0;
    return succeeded(api::KernelInfoGetAttribute_int64(info, name, &value)) ? value : absent;
  }

  int64_t start_;
  int64_t end_;
};

enum class OnHost { input, output };

void add_kernel(OrtKernelRegistry* registry, const char* op_type, OnHost on_host,
                ep_api::CreateKernel create) {
  // To the runtime, a range without an end is its first version alone.
  constexpr int kLastVersion = 1000;
  OrtKernelDefBuilder* builder = nullptr;
  check(ep_api::CreateKernelDefBuilder(&builder));
  const Owned<OrtKernelDefBuilder, ep_api::ReleaseKernelDefBuilder> builder_owner(builder);
  check(ep_api::KernelDefBuilder_SetOperatorType(builder, op_type));
  check(ep_api::KernelDefBuilder_SetDomain(builder, ""));
  check(ep_api::KernelDefBuilder_SetSinceVersion(builder, 1, kLastVersion));
  check(ep_api::KernelDefBuilder_SetExecutionProvider(builder, kPluginProvider));
  check(on_host == OnHost::output
            ? ep_api::KernelDefBuilder_SetOutputMemType(builder, 0, kHostOutput)
            : ep_api::KernelDefBuilder_SetInputMemType(builder, 0, kHostInput));
  OrtKernelDef* definition = nullptr;
  check(ep_api::KernelDefBuilder_Build(builder, &definition));
  const Owned<OrtKernelDef, ep_api::ReleaseKernelDef> definition_owner(definition);
  check(ep_api::KernelRegistry_AddKernel(registry, definition, create, nullptr));
}

}  // namespace

const OrtKernelRegistry* standard_kernels() {
  static const OrtKernelRegistry* kernels = [] {
    OrtKernelRegistry* registry = nullptr;
    check(ep_api::CreateKernelRegistry(&registry));
    add_kernel(registry, "MemcpyFromHost", OnHost::input, CopyKernel::create);
    add_kernel(registry, "MemcpyToHost", OnHost::output, CopyKernel::create);
    add_kernel(registry, "Shape", OnHost::output, ShapeKernel::create);
    return registry;
  }();
  return kernels;
}

}  // namespace ckconv::ort
