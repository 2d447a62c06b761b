// An op, apart from any provider. Each op that ckconv_ort/ops declares has a class here.
#pragma once

#include <map>
#include <memory>
#include <optional>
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
  Shape y;  // The first output.
  Geometry geometry;
  std::vector<Shape> further_outputs{};

  const Shape& output(size_t index) const { return index ? further_outputs.at(index - 1) : y; }
};

// The address of each output. That of an empty one may be null.
using Outputs = std::span<void* const>;

// An input or an output.
struct Operand {
  std::string name;                   // As a pack's manifest spells it.
  int element_type;                   // ONNX's. In an OpType, 0 where an attribute gives it.
  std::string_view type_attribute{};  // That attribute.
  bool batched = false;
  bool on_host = false;  // Sizes, which a plan reads and no GPU kernel sees.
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
  virtual void run_cpu(const Plan&, std::span<const Tensor> /*inputs*/, Outputs,
                       const cpu::ParallelFor&) const {
    throw std::logic_error("it has no CPU kernel");
  }
  // Applies the epilogue, if there is one, to the zeros in `y` that an empty input gives.
  virtual void finish_empty_sums(const Plan&, std::span<const Tensor> /*inputs*/,
                                 void* /*y*/) const {}

  DType dtype = DType::f32;
  size_t x_index = 0;
  bool keeps_batch = true;  // Where the output's first size is open, it is that of X.
  bool broadcasts = false;  // Any input, not X alone, may decide that size.
  Epilogue epilogue;
  std::vector<Operand> operands;  // A constructor adds those that follow the OpType's inputs.
  std::vector<Operand> outputs;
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

using CreateOp = std::unique_ptr<Op> (*)(Attributes&);

// An op's declaration. ckconv_ort/ops/declaration.py describes the fields.
struct OpType {
  const char* name;
  CreateOp create;
  bool splits_batch = false;  // The plan has a geometry, and each image can run by itself.
  bool is_view = false;
  bool zeros_if_empty = false;
  bool has_cpu_kernel = true;
  bool has_gpu_kernel = true;
  int aliases = 0;  // An op that has any may have operands beyond `inputs`.
  std::optional<int> overwrites{};
  std::vector<Operand> inputs;
  std::vector<Operand> outputs;
  std::vector<AttributeType> attributes;

  std::unique_ptr<Op> read(Attributes& node) const;
};

template <class Derived, auto... kArguments>
std::unique_ptr<Op> make_op(Attributes& attributes) {
  return std::make_unique<Derived>(attributes, kArguments...);
}

// The written table. It leaves each op's CreateOp, as `kCkConv`, to the file of that op's class.
std::vector<OpType> op_types();

struct OpName {
  const OpType& type;
  int alias;  // 0 for the op's own name.
};

// The table's ops, under their names and their aliases.
const std::map<std::string, OpName, std::less<>>& op_names();

// The product of the sizes, or kUnknown. Throws above 2^48, so that a count of bytes cannot wrap.
int64_t element_count(std::span<const int64_t> sizes);

}  // namespace ckconv::ort
