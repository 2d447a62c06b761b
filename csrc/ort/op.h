// An op of docs/ops.md, apart from any provider. A new op is one class and one row of a table.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "core/problem.h"
#include "cpu/kernels.h"
#include "ort/attributes.h"
#include "ort/host.h"

namespace ckconv::ort {

// An axis whose size shape inference does not know.
constexpr int64_t kUnknown = -1;

struct Plan {
  Shape y;
  Geometry geometry;
};

// A constructor checks the attributes, and `plan` and `check_input` the shapes. They throw
// std::invalid_argument.
class Op {
 public:
  virtual ~Op() = default;

  // Takes the input at `x_index`. Shape inference calls this too, so `x` may hold kUnknown.
  virtual Plan plan(const Shape& x) const = 0;
  // Checks each of the other inputs.
  virtual void check_input(size_t /*index*/, const Shape&, const Plan&) const {}

  // Shows the op a constant input, once, before it runs on the CPU.
  virtual void prepare_cpu(size_t /*index*/, const Tensor&) {}
  virtual void run_cpu(const Plan&, std::span<const Tensor> inputs, void* y,
                       const cpu::ParallelFor&) const = 0;

  DType x_dtype = DType::f32;
  DType dtype = DType::f32;
  size_t x_index = 0;  // The input whose shape decides all sizes.
  size_t x_rank = 0;   // The least rank, where several will do.
  Epilogue epilogue;
};

enum class TypeRule { x_dtype, dtype, f32 };

struct Operand {
  const char* name;  // As a pack's manifest spells it.
  TypeRule type;
  bool batched;

  DType type_given(DType x_dtype, DType dtype) const {
    return type == TypeRule::x_dtype ? x_dtype : type == TypeRule::dtype ? dtype : DType::f32;
  }
};

struct OpType {
  const char* name;
  std::vector<Operand> inputs;
  std::unique_ptr<Op> (*create)(Attributes&);
  bool casts = false;       // X may have another type than the output.
  bool is_view = false;     // The output holds X's bytes, and may share its memory.
  bool sums_batch = false;  // The output is a sum over the batch, and has no such axis.
};

template <class Derived, auto... kArguments>
std::unique_ptr<Op> make_op(Attributes& attributes) {
  return std::make_unique<Derived>(attributes, kArguments...);
}

std::vector<OpType> conv_op_types();
std::vector<OpType> other_op_types();
// Both tables.
const std::vector<OpType>& op_types();

// The product of the sizes, or kUnknown. Throws above 2^48, so that a count of bytes cannot wrap.
int64_t element_count(std::span<const int64_t> sizes);

}  // namespace ckconv::ort
