#include "ort/shape_inference.h"

#include <atomic>
#include <string>

namespace ckconv::ort {
namespace {

// The API cannot leave an axis unnamed, and the runtime takes equal names for equal sizes.
std::string fresh_symbol() {
  static std::atomic<uint64_t> count = 0;
  return "ckconv_" + std::to_string(count++);
}

std::string batch_symbol(const OrtTensorTypeAndShapeInfo* x, size_t rank) {
  if (rank == 0) return "";
  std::vector<const char*> symbols(rank);
  check(api::GetSymbolicDimensions(x, symbols.data(), rank));
  return symbols[0];
}

Shape output_shape(const Op& op, Shape x) {
  for (int64_t& size : x) size = std::max(size, kUnknown);
  try {
    return op.plan(x).y;
  } catch (const std::invalid_argument&) {
    // An unknown rank arrives as rank 0, and ends here too.
    return op.plan(Shape(op.x_rank, kUnknown)).y;
  }
}

}  // namespace

void infer_output(const OpType& type, OrtShapeInferContext* context) {
  std::unique_ptr<Op> op;
  try {
    Attributes attributes(context);
    op = type.read(attributes);
  } catch (const std::invalid_argument&) {
    return;
  }
  OrtTensorTypeAndShapeInfo* x = nullptr;
  check(api::ShapeInferContext_GetInputTypeShape(context, op->x_index, &x));
  const Shape x_shape = shape_of(x);
  const Shape y_shape = output_shape(*op, x_shape);

  std::vector<std::string> names(y_shape.size());
  std::vector<const char*> symbols;
  for (size_t axis = 0; axis < y_shape.size(); ++axis) {
    if (y_shape[axis] == kUnknown) {
      if (axis == 0) names[axis] = batch_symbol(x, x_shape.size());
      if (names[axis].empty()) names[axis] = fresh_symbol();
    }
    symbols.push_back(names[axis].c_str());
  }

  // Without a cast, X's type holds even where `dtype` disagrees, which the kernel then reports.
  int element_type = static_cast<int>(op->dtype);
  if (!type.casts) check(api::GetTensorElementType(x, &element_type));

  OrtTensorTypeAndShapeInfo* y = nullptr;
  check(api::CreateTensorTypeAndShapeInfo(&y));
  const Owned<OrtTensorTypeAndShapeInfo, api::ReleaseTensorTypeAndShapeInfo> owner(y);
  check(api::SetTensorElementType(y, element_type));
  check(api::SetDimensions(y, y_shape.data(), y_shape.size()));
  check(api::SetSymbolicDimensions(y, symbols.data(), symbols.size()));
  check(api::ShapeInferContext_SetOutputTypeShape(context, 0, y));
}

}  // namespace ckconv::ort
