// The op that reduces rows, with expressions around its reductions.
#include <algorithm>
#include <tuple>

#include "cpu/ops/rows.h"
#include "ort/ops/expression_attribute.h"
#include "ort/ops/tensor_op.h"

namespace ckconv::ort {
namespace {

void require(bool holds, const char* need) {
  if (!holds) throw std::invalid_argument(std::string("it needs ") + need);
}

class ReduceRows : public TensorOp {
 public:
  explicit ReduceRows(Attributes& attributes) : TensorOp(attributes) {
    declare_shapes(attributes);
    std::tie(first_axis_, end_axis_) = reduced_axes(attributes);

    const Shape ones(rank(), 1);
    Shape row = ones;
    for (size_t axis = first_axis_; axis < end_axis_; ++axis) row[axis] = shapes_[0][axis];
    std::vector<Varies> inputs{kEverywhere};
    operands.push_back({operand_name(0), static_cast<int>(attributes.dtype("in_dtype"))});
    for (const Shape& shape : std::span(shapes_).subspan(1)) {
      require(shape == ones || (shape == row && std::ranges::count(row, kUnknown) == 0),
              "further inputs of one number, or of one row of fixed size");
      inputs.push_back(shape == ones ? kNowhere : kAlongRow);
      operands.push_back({operand_name(operands.size()), static_cast<int>(DType::f32)});
    }

    attributes.length("expression");  // It may not be left out.
    program_ = RowProgram(inputs, read_expression(attributes, inputs.size(), is_reduction));
    require(program_.values.size() <= cpu::kMaxRowValues, "fewer inputs and steps");
    for (const auto& [code, arguments] : program_.steps) {
      require(!is_reduction(code) || program_.values[arguments[0]] == kEverywhere,
              "reductions of values with the input's shape");
    }
    require(program_.values.back() & kByRow, "a result that depends on the first input");
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    Shape y = inputs[0].shape;
    if (program_.values.back() == kByRow) {
      std::fill(y.begin() + first_axis_, y.begin() + end_axis_, 1);
    }
    return y;
  }

  void run_cpu(const Plan&, std::span<const Tensor> inputs, Outputs y,
               const cpu::ParallelFor& parallel_for) const override {
    cpu::reduce_rows(program_, views(inputs), first_axis_, end_axis_, dtype, y[0], parallel_for);
  }

 private:
  size_t first_axis_;
  size_t end_axis_;
  RowProgram program_;
};

}  // namespace

extern const CreateOp kCkReduceRows = make_op<ReduceRows>;

}  // namespace ckconv::ort
