#include "sim/isa/vector_ops.h"

#include <algorithm>

namespace ckconv::sim {
namespace {

Type narrowed(Type type) {
  if (type == Type::F32) return Type::F16;
  if (type == Type::U32) return Type::U16;
  return type == Type::I32 ? Type::I16 : type;
}

}  // namespace

VectorOp& VectorOp::typed(std::initializer_list<Type> types) {
  result = *types.begin();
  std::copy(types.begin() + 1, types.end(), sources);
  return *this;
}

VectorOp& VectorOps::insert(std::string_view name, const VectorOp& op, LaneFunction function) {
  VectorOp& inserted = ops_[std::string(name)] = op;
  inserted.function = function;
  return inserted;
}

[[gnu::noinline]] VectorOp& VectorOps::alias(std::string_view name, std::string_view original) {
  const VectorOp& op = ops_.at(std::string(original));
  return insert(name, op, op.function);
}

[[gnu::noinline]] VectorOp& VectorOps::narrow(std::string_view name, std::string_view original) {
  VectorOp& op = alias(name, original);
  op.saturating = nullptr;
  op.result = narrowed(op.result);
  for (Type& type : op.sources) type = narrowed(type);
  return op;
}

VectorOp& VectorOps::pack(std::string_view name, std::string_view original) {
  VectorOp& op = alias(name, original);
  op.traits = VectorOp::kPacked;
  return op;
}

const VectorOp* VectorOps::find(std::string_view name) const {
  const auto found = ops_.find(std::string(name));
  return found == ops_.end() ? nullptr : &found->second;
}

}  // namespace ckconv::sim
