#include "ort/gpu_executor.h"

#include <algorithm>

#include "gpu/program.h"
#include "ort/domain.h"

namespace ckconv::ort {
namespace {

gpu::Stream stream_of(const OrtKernelContext* context) {
  void* stream = nullptr;
  check(api::KernelContext_GetGPUComputeStream(context, &stream));
  return static_cast<gpu::Stream>(stream);
}

gpu::Buffer buffer(const Operand& operand, void* address, const Shape& shape) {
  const int64_t size = size_of(static_cast<DType>(operand.element_type));
  return {address, element_count(shape) * size, operand.batched, shape};
}

std::vector<std::string> tensor_names(const Op& op) {
  std::vector<std::string> names;
  for (const Operand& operand : op.operands) {
    if (!operand.on_host) names.emplace_back(operand.name);
  }
  for (const Operand& output : op.outputs) names.emplace_back(output.name);
  return names;
}

bool has_constant_weights(const Node& node) {
  const auto weights = std::ranges::find(node.op.operands, "w", &Operand::name);
  return weights != node.op.operands.end() && node.constants[weights - node.op.operands.begin()];
}

class GpuExecutor : public Executor {
 public:
  explicit GpuExecutor(gpu::Device& device) : device_(device) {}

  void read(OrtKernelContext* context, const void* tensor, Bytes& bytes) const override {
    device_.copy(gpu::Direction::to_host, bytes.data(), tensor, bytes.size(), stream_of(context));
    device_.wait_for(stream_of(context));
  }

  void write(OrtKernelContext* context, const Bytes& bytes, void* tensor) const override {
    device_.copy(gpu::Direction::to_device, tensor, bytes.data(), bytes.size(), stream_of(context));
    device_.wait_for(stream_of(context));
  }

 protected:
  gpu::Device& device_;
};

class PackExecutor : public GpuExecutor {
 public:
  PackExecutor(const Node& node, std::shared_ptr<gpu::Pack> pack)
      : GpuExecutor(pack->device()),
        type_(node.type),
        op_(node.op),
        program_(std::move(pack), node.signature, tensor_names(node.op), node.op.epilogue,
                 has_constant_weights(node)) {}

  void run(OrtKernelContext* context, const Plan& plan, std::span<const Tensor> inputs,
           Outputs outputs) const override {
    std::vector<gpu::Buffer> buffers;
    buffers.reserve(inputs.size() + outputs.size());
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (op_.operands[index].on_host) continue;
      buffers.push_back(buffer(op_.operands[index], inputs[index].data, inputs[index].shape));
    }
    for (size_t index = 0; index < outputs.size(); ++index) {
      buffers.push_back(buffer(op_.outputs[index], outputs[index], plan.output(index)));
    }
    // An op that knows of no batch runs as a single image.
    program_.run(type_.splits_batch ? plan.geometry : Geometry{.batch = 1}, buffers,
                 stream_of(context));
  }

 private:
  const OpType& type_;
  const Op& op_;
  gpu::Program program_;
};

// For a view whose output the runtime could not place on its input.
class CopyExecutor : public GpuExecutor {
 public:
  CopyExecutor(gpu::Device& device, DType dtype) : GpuExecutor(device), dtype_(dtype) {}

  void run(OrtKernelContext* context, const Plan& plan, std::span<const Tensor> inputs,
           Outputs outputs) const override {
    device_.copy(gpu::Direction::on_device, outputs[0], inputs[0].data,
                 element_count(plan.y) * size_of(dtype_), stream_of(context));
  }

 private:
  DType dtype_;
};

}  // namespace

std::unique_ptr<Executor> make_gpu_executor(const Node& node, gpu::Device& device,
                                            const std::string& pack_folder) {
  if (node.type.is_view) return std::make_unique<CopyExecutor>(device, node.op.dtype);
  if (pack_folder.empty()) {
    throw std::invalid_argument(device.spec() +
                                " needs a kernel pack: set the session config entry " + kPackEntry +
                                " before registering the library");
  }
  return std::make_unique<PackExecutor>(node, gpu::Pack::open(device, pack_folder));
}

std::unique_ptr<Executor> make_rocm_executor(const Node& node, const std::string& pack_folder) {
  // The provider's allocator is all that tells a kernel which GPU it is on.
  Allocator* allocator = nullptr;
  check(api::KernelInfoGetAllocator(node.info, kProviderMemory, &allocator));
  const Owned<Allocator, api::ReleaseAllocator> owner(allocator);
  int index = 0;
  check(api::MemoryInfoGetId(allocator->Info(allocator), &index));
  return make_gpu_executor(node, gpu::Device::get(gpu::driver("hip"), index), pack_folder);
}

}  // namespace ckconv::ort
