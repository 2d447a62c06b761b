// An op of docs/reference/ops.md, apart from any provider: one class, and one row of a table.
#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/problem.h"
#include "cpu/kernels.h"
#include "ort/host.h"
#include "ort/ops/attributes.h"

namespace ckconv::ort {

// An axis whose size shape inference does not know.
constexpr int64_t kUnknown = -1;

struct Plan {
  Shape y;
  Geometry geometry;
};

// The positive values are ONNX's element types.
enum class TypeRule { x_dtype = -1, dtype = 0, f32 = 1, i64 = 7, f16 = 10, bf16 = 16 };

struct Operand {
  std::string name;  // As a pack's manifest spells it.
  TypeRule type;
  bool batched = false;
  bool on_host = false;  // Sizes, which a plan reads and no GPU kernel sees.

  int type_given(DType x_dtype, DType dtype) const {
    if (type == TypeRule::x_dtype) return static_cast<int>(x_dtype);
    return type == TypeRule::dtype ? static_cast<int>(dtype) : static_cast<int>(type);
  }
};

// A constructor checks the attributes, and `plan` and `check_input` the shapes. They throw
// std::invalid_argument.
class Op {
 public:
  virtual ~Op() = default;

  // Takes one tensor for each operand. Shape inference calls this too, with sizes of kUnknown.
  virtual Plan plan(std::span<const Tensor> inputs) const = 0;
  // What the attributes say of an input's shape. Empty if not even its rank.
  virtual Shape assumed_shape(size_t /*index*/) const { return {}; }
  // Checks, in a run, each input but the one at `x_index`.
  virtual void check_input(size_t /*index*/, const Shape&, const Plan&) const {}

  // Shows the op a constant input, once, before it runs on the CPU.
  virtual void prepare_cpu(size_t /*index*/, const Tensor&) {}
  virtual void run_cpu(const Plan&, std::span<const Tensor> inputs, void* y,
                       const cpu::ParallelFor&) const = 0;

  DType x_dtype = DType::f32;
  DType dtype = DType::f32;
  size_t x_index = 0;
  bool keeps_batch = true;  // Where the output's first size is open, it is that of X.
  Epilogue epilogue;
  std::vector<Operand> operands;  // A constructor adds those that follow the OpType's inputs.
};

// An op on a batch of images, whose sizes all follow from the input at `x_index`.
class ImageOp : public Op {
 public:
  Plan plan(std::span<const Tensor> inputs) const final { return plan_for(inputs[x_index].shape); }
  Shape assumed_shape(size_t) const final { return Shape(x_rank, kUnknown); }

 protected:
  virtual Plan plan_for(const Shape& x) const = 0;

  size_t x_rank = 0;  // 0 where several will do, and the output's rank depends on it.
};

struct OpType {
  const char* name;
  std::vector<Operand> inputs;  // Those that every node has.
  std::unique_ptr<Op> (*create)(Attributes&);
  bool casts = false;                // X may have another type than the output.
  bool is_view = false;              // The output holds X's bytes, and may share its memory.
  bool zeros_if_empty = false;       // An empty X gives zeros, as the runtime's ReduceMean does.
  bool overwrites_residual = false;  // On the CPU, the output may take the memory of Z.
  bool sums_batch = false;           // The output is a sum over the batch, and has no such axis.
  bool splits_batch = true;          // The plan has a geometry, and each image can run by itself.
  // Nodes may also be named `name_1` to `name_N`. Such an op has operands beyond `inputs`.
  int aliases = 0;

  std::unique_ptr<Op> read(Attributes& attributes) const;
};

template <class Derived, auto... kArguments>
std::unique_ptr<Op> make_op(Attributes& attributes) {
  return std::make_unique<Derived>(attributes, kArguments...);
}

std::vector<OpType> conv_op_types();
std::vector<OpType> other_op_types();
std::vector<OpType> arithmetic_op_types();
std::vector<OpType> row_op_types();
std::vector<OpType> moving_op_types();

struct OpName {
  const OpType& type;
  int alias;  // 0 for the op's own name.
};

// Every table's ops, under their names and their aliases.
const std::map<std::string, OpName, std::less<>>& op_names();

// The product of the sizes, or kUnknown. Throws above 2^48, so that a count of bytes cannot wrap.
int64_t element_count(std::span<const int64_t> sizes);

}  // namespace ckconv::ort
