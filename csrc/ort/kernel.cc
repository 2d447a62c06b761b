#include "ort/kernel.h"

#include <cstring>
#include <utility>

#include "gpu/counters.h"

namespace ckconv::ort {
namespace {

void check_type(const Operand& operand, const Op& op, int actual) {
  const int expected = operand.type_given(op.x_dtype, op.dtype);
  if (actual != expected) {
    throw std::invalid_argument(std::string("the tensor ") + operand.name + " has element type " +
                                std::to_string(actual) + ", but the attributes call for " +
                                std::to_string(expected));
  }
}

void check_inputs(const Op& op, const std::vector<int>& types) {
  if (types.size() != op.operands.size()) {
    throw std::invalid_argument("there are " + std::to_string(types.size()) +
                                " inputs, but the attributes call for " +
                                std::to_string(op.operands.size()));
  }
  for (size_t index = 0; index < types.size(); ++index)
    check_type(op.operands[index], op, types[index]);
}

class CpuExecutor : public Executor {
 public:
  explicit CpuExecutor(const Node& node) : op_(node.op) {
    for (size_t index = 0; index < node.op.operands.size(); ++index) {
      if (node.constants[index]) node.op.prepare_cpu(index, *node.constants[index]);
    }
  }

  void run(OrtKernelContext* context, const Plan& plan, std::span<const Tensor> inputs,
           void* y) const override {
    using Task = std::function<void(size_t)>;
    op_.run_cpu(plan, inputs, y, [context](size_t count, const Task& task) {
      if (count == 1) return task(0);
      const auto call = [](void* state, size_t index) {
        (*static_cast<const Task*>(state))(index);
      };
      check(api::KernelContext_ParallelFor(context, call, count, 0, const_cast<Task*>(&task)));
    });
    gpu::count(gpu::Counter::cpu);
  }

  void clear(OrtKernelContext*, void* y, size_t bytes) const override { std::memset(y, 0, bytes); }

 private:
  const Op& op_;
};

}  // namespace

std::unique_ptr<Executor> make_cpu_executor(const Node& node) {
  return std::make_unique<CpuExecutor>(node);
}

Kernel::Kernel(const OpType& type, DType dtype, const OrtKernelInfo* info,
               const MakeExecutor& make_executor)
    : type_(type), name_(node_name(info)) {
  try {
    Attributes attributes(info);
    op_ = type.read(attributes);
    check_inputs(*op_, input_types(info));
    check_type({"y", TypeRule::dtype, true}, *op_, static_cast<int>(dtype));
    std::vector<std::optional<Tensor>> constants;
    for (size_t index = 0; index < op_->operands.size(); ++index) {
      const std::optional<Tensor>& constant = constants.emplace_back(constant_input(info, index));
      if (constant) check_type(op_->operands[index], *op_, constant->element_type);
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
    check_type(op_->operands[index], *op_, inputs[index].element_type);
  }
  if (!plan) {
    plan = op_->plan(inputs);
    for (size_t index = 0; index < inputs.size(); ++index) {
      if (index != op_->x_index) op_->check_input(index, inputs[index].shape, *plan);
    }
  }
  planned.plan = std::move(plan);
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
    void* y = data_of(output(context, plan.y));
    if (element_count(plan.y) == 0) return;
    if (y == nullptr) {
      throw std::runtime_error("out of memory for an output of shape [" + joined(plan.y) + "]");
    }
    if (type_.is_view && y == inputs[0].data) return;
    if (type_.zeros_if_empty && element_count(inputs[0].shape) == 0) {
      return executor_->clear(context, y, element_count(plan.y) * size_of(op_->dtype));
    }
    executor_->run(context, plan, inputs, y);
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
