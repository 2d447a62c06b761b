#include "ort/kernel.h"

#include <cstring>
#include <utility>

#include "gpu/counters.h"

namespace ckconv::ort {
namespace {

void check_type(const Operand& operand, int actual) {
  if (actual != operand.element_type) {
    throw std::invalid_argument(std::string("the tensor ") + operand.name + " has element type " +
                                std::to_string(actual) + ", but the attributes call for " +
                                std::to_string(operand.element_type));
  }
}

void check_types(const char* what, std::span<const Operand> operands, std::span<const int> types) {
  if (types.size() != operands.size()) {
    throw std::invalid_argument("there are " + std::to_string(types.size()) + " " + what +
                                ", but the attributes call for " + std::to_string(operands.size()));
  }
  for (size_t index = 0; index < types.size(); ++index) check_type(operands[index], types[index]);
}

Bytes zeros_like(const Operand& operand, const Shape& shape) {
  return Bytes(element_count(shape) * size_of(static_cast<DType>(operand.element_type)));
}

class CpuExecutor : public Executor {
 public:
  explicit CpuExecutor(const Node& node) : op_(node.op) {
    for (size_t index = 0; index < node.op.operands.size(); ++index) {
      if (node.constants[index]) node.op.prepare_cpu(index, *node.constants[index]);
    }
  }

  void run(OrtKernelContext* context, const Plan& plan, std::span<const Tensor> inputs,
           Outputs outputs) const override {
    using Task = std::function<void(size_t)>;
    op_.run_cpu(plan, inputs, outputs, [context](size_t count, const Task& task) {
      if (count == 1) return task(0);
      const auto call = [](void* state, size_t index) {
        (*static_cast<const Task*>(state))(index);
      };
      check(api::KernelContext_ParallelFor(context, call, count, 0, const_cast<Task*>(&task)));
    });
    gpu::count(gpu::Counter::cpu);
  }

  void read(OrtKernelContext*, const void* tensor, Bytes& bytes) const override {
    std::memcpy(bytes.data(), tensor, bytes.size());
  }

  void write(OrtKernelContext*, const Bytes& bytes, void* tensor) const override {
    std::memcpy(tensor, bytes.data(), bytes.size());
  }

 private:
  const Op& op_;
};

}  // namespace

std::unique_ptr<Executor> make_cpu_executor(const Node& node) {
  return std::make_unique<CpuExecutor>(node);
}

Kernel::Kernel(const OpType& type, std::span<const int> output_types, const OrtKernelInfo* info,
               const MakeExecutor& make_executor)
    : type_(type), name_(node_name(info)) {
  try {
    Attributes attributes(info, type.attributes);
    op_ = type.read(attributes);
    check_types("inputs", op_->operands, input_types(info));
    check_types("outputs", op_->outputs, output_types);
    std::vector<std::optional<Tensor>> constants;
    for (size_t index = 0; index < op_->operands.size(); ++index) {
      const std::optional<Tensor>& constant = constants.emplace_back(constant_input(info, index));
      if (constant) check_type(op_->operands[index], constant->element_type);
    }
    executor_ = make_executor({info, type, *op_, attributes.signature(type.name), constants});
  } catch (const std::exception&) {
    rethrow_with_name();
  }
}

void Kernel::update(Planned& planned, const OrtKernelContext* context) const {
  std::vector<Tensor>& inputs = planned.inputs;
  inputs.resize(op_->operands.size());
  std::optional<Plan> plan = std::exchange(planned.plan, std::nullopt);
  for (size_t index = 0; index < inputs.size(); ++index) {
    if (!refresh(inputs[index], input(context, index)) || op_->operands[index].on_host)
      plan.reset();
    check_type(op_->operands[index], inputs[index].element_type);
  }
  if (!plan) {
    plan = op_->plan(inputs);
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (index != op_->x_index) op_->check_input(index, inputs[index].shape, *plan);
    }
  }
  planned.plan = std::move(plan);
}

// False if they are all empty.
bool Kernel::allocate_outputs(Planned& planned, OrtKernelContext* context) const {
  bool has_elements = false;
  planned.outputs.resize(op_->outputs.size());
  for (size_t index = 0; index < planned.outputs.size(); ++index) {
    const Shape& shape = planned.plan->output(index);
    planned.outputs[index] = data_of(output(context, shape, index));
    if (element_count(shape) == 0) continue;
    if (planned.outputs[index] == nullptr) {
      throw std::runtime_error("out of memory for an output of shape [" + joined(shape) + "]");
    }
    has_elements = true;
  }
  return has_elements;
}

// This is too rare for every kernel to provide for it, so it runs on the host for all devices.
void Kernel::run_on_empty_input(const Planned& planned, OrtKernelContext* context) const {
  std::vector<Tensor> inputs = planned.inputs;
  std::vector<Bytes> copies(inputs.size());
  for (size_t index = 0; index < inputs.size(); ++index) {
    copies[index] = zeros_like(op_->operands[index], inputs[index].shape);
    if (!copies[index].empty()) executor_->read(context, inputs[index].data, copies[index]);
    inputs[index].data = copies[index].data();
  }
  for (size_t index = 0; index < planned.outputs.size(); ++index) {
    Bytes result = zeros_like(op_->outputs[index], planned.plan->output(index));
    if (result.empty()) continue;
    op_->finish_empty_sums(*planned.plan, inputs, result.data());
    executor_->write(context, result, planned.outputs[index]);
  }
}

void Kernel::compute(OrtKernelContext* context) const {
  try {
    // A run that meets another here plans by itself.
    const std::unique_lock has_last(last_mutex_, std::try_to_lock);
    Planned own;
    Planned& planned = has_last ? last_ : own;
    update(planned, context);
    const std::vector<Tensor>& inputs = planned.inputs;
    const Plan& plan = *planned.plan;
    if (!allocate_outputs(planned, context)) return;
    const Outputs outputs = planned.outputs;
    if (type_.is_view && outputs[0] == inputs[0].data) return;
    if (type_.zeros_if_empty && element_count(inputs[0].shape) == 0) {
      return run_on_empty_input(planned, context);
    }
    executor_->run(context, plan, inputs, outputs);
  } catch (const std::exception&) {
    rethrow_with_name();
  }
}

void Kernel::rethrow_with_name() const {
  const std::string prefix = std::string(type_.name) + " node '" + name_ + "': ";
  try {
    throw;
  } catch (const std::invalid_argument& error) {
    throw std::invalid_argument(prefix + error.what());
  } catch (const std::exception& error) {
    throw std::runtime_error(prefix + reason_of(error));
  }
}

}  // namespace ckconv::ort
