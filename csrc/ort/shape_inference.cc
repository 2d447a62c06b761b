#include "ort/shape_inference.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>

namespace ckconv::ort {
namespace {

// The API cannot leave an axis unnamed, and the runtime takes equal names for equal sizes.
std::string fresh_symbol() {
  static std::atomic<uint64_t> count = 0;
  return "ckconv_" + std::to_string(count++);
}

// What the graph knows of a node's inputs. An unknown rank arrives as rank 0.
struct Inputs {
  std::vector<Tensor> tensors;
  std::vector<std::string> batch_symbols;  // Empty where the first axis has no name.
};

Inputs read_inputs(const OrtShapeInferContext* context) {
  size_t count = 0;
  check(api::ShapeInferContext_GetInputCount(context, &count));
  Inputs inputs;
  for (size_t index = 0; index < count; ++index) {
    OrtTensorTypeAndShapeInfo* info = nullptr;
    check(api::ShapeInferContext_GetInputTypeShape(context, index, &info));
    Tensor& tensor = inputs.tensors.emplace_back(Tensor{.shape = shape_of(info)});
    check(api::GetTensorElementType(info, &tensor.element_type));
    for (int64_t& size : tensor.shape) size = std::max(size, kUnknown);
    std::vector<const char*> symbols(tensor.shape.size());
    if (!symbols.empty()) check(api::GetSymbolicDimensions(info, symbols.data(), symbols.size()));
    inputs.batch_symbols.emplace_back(symbols.empty() ? "" : symbols[0]);
  }
  return inputs;
}

// Adds what the attributes know to what the graph knows.
void complete(Shape& shape, const Shape& assumed) {
  if (shape.empty()) shape = assumed;
  if (shape.size() != assumed.size()) return;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == kUnknown) shape[axis] = assumed[axis];
  }
}

std::optional<Plan> try_plan(const Op& op, std::span<const Tensor> inputs) {
  try {
    return op.plan(inputs);
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

// Inputs that a run would refuse give way to the attributes. Nothing, if even the rank is open.
std::optional<Plan> best_plan(const Op& op, std::vector<Tensor> inputs) {
  if (auto plan = try_plan(op, inputs)) return plan;
  for (size_t index = 0; index < inputs.size(); ++index) {
    inputs[index].shape = op.assumed_shape(index);
  }
  return try_plan(op, inputs);
}

// The name of the output's first axis, where that is unknown. Empty if it needs a new one.
std::string batch_symbol(const Op& op, const Inputs& inputs) {
  if (!op.keeps_batch) return "";
  if (!op.broadcasts) return inputs.batch_symbols[op.x_index];
  // Any input may be broadcast, so all that could decide the size must agree.
  std::optional<std::string> shared;
  for (size_t index = 0; index < inputs.tensors.size(); ++index) {
    if (inputs.tensors[index].shape[0] == 1) continue;
    if (shared && shared != inputs.batch_symbols[index]) return "";
    shared = inputs.batch_symbols[index];
  }
  return shared.value_or("");
}

void set_output(OrtShapeInferContext* context, size_t index, int element_type, const Shape& shape,
                const std::string& batch) {
  std::vector<std::string> names(shape.size());
  std::vector<const char*> symbols;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == kUnknown) names[axis] = axis == 0 && !batch.empty() ? batch : fresh_symbol();
    symbols.push_back(names[axis].c_str());
  }
  OrtTensorTypeAndShapeInfo* y = nullptr;
  check(api::CreateTensorTypeAndShapeInfo(&y));
  const Owned<OrtTensorTypeAndShapeInfo, api::ReleaseTensorTypeAndShapeInfo> owner(y);
  check(api::SetTensorElementType(y, element_type));
  if (!shape.empty()) {
    check(api::SetDimensions(y, shape.data(), shape.size()));
    check(api::SetSymbolicDimensions(y, symbols.data(), symbols.size()));
  }
  check(api::ShapeInferContext_SetOutputTypeShape(context, index, y));
}

}  // namespace

void infer_outputs(const OpType& type, OrtShapeInferContext* context) {
  std::unique_ptr<Op> op;
  try {
    Attributes attributes(context, type.attributes);
    op = type.read(attributes);
  } catch (const std::invalid_argument&) {
    return;
  }
  Inputs inputs = read_inputs(context);
  if (inputs.tensors.size() != op->operands.size()) return;
  for (size_t index = 0; index < inputs.tensors.size(); ++index) {
    complete(inputs.tensors[index].shape, op->assumed_shape(index));
  }
  const std::optional<Plan> plan = best_plan(*op, inputs.tensors);
  if (!plan) return;
  for (size_t index = 0; index < op->outputs.size(); ++index) {
    const Operand& output = op->outputs[index];
    // X's type holds even where their attribute disagrees, which the kernel then reports.
    const bool is_like_x = !output.type_attribute.empty() &&
                           output.type_attribute == op->operands[op->x_index].type_attribute;
    const int element_type =
        is_like_x ? inputs.tensors[op->x_index].element_type : output.element_type;
    const std::string batch = index == 0 || output.batched ? batch_symbol(*op, inputs) : "";
    set_output(context, index, element_type, plan->output(index), batch);
  }
}

}  // namespace ckconv::ort
