// Products of 8-bit tensors. The CPU runs their fallback functions.
#include <string>
#include <tuple>

#include "ort/ops/checks.h"
#include "ort/ops/expression_attribute.h"
#include "ort/ops/products.h"

namespace ckconv::ort {
namespace {

enum class Form { convolution, transposed, gemm };

class QuantizedProduct : public ImageOp {
 public:
  QuantizedProduct(Attributes& attributes, Form form)
      : form_(form), problem_(read_product(attributes, form != Form::gemm)) {
    dtype = problem_.dtype;
    x_rank = form == Form::gemm ? 0 : problem_.window.rank + 2;
    weight_shape_ = weight_shape_of(problem_);
    if (form == Form::transposed) transposition_ = read_transposition(attributes, problem_.window);
    if (attributes.dtype("weight_dtype") != (is_integer() ? DType::int8 : dtype)) {
      throw std::invalid_argument("the attribute weight_dtype does not go with dtype");
    }
    if (attributes.flag("has_zero_point")) add_operand("xz", dtype, OperandKind::scalar);
    if (attributes.flag("has_weight_zero_points")) {
      add_operand("wz", DType::int8, OperandKind::channel);
    }
    const DType result = attributes.dtype("out_dtype");
    if (!is_integer() && (!operands.empty() || result == DType::int32)) {
      throw std::invalid_argument("zero points and a result in int32 need integers");
    }
    read_epilogue(attributes, result);
  }

  void check_input(size_t index, const Shape& shape, const Plan& plan) const override {
    if (index == kW) return expect_shape("W", shape, weight_shape_);
    const char* name = operands[index].name.c_str();
    const OperandKind kind = kinds_[index - kB];
    if (kind != OperandKind::scalar) {
      expect_shape(name, shape, kind == OperandKind::full ? plan.y : Shape{plan.y.back()});
    } else if (element_count(shape) != 1) {
      refuse_shape(name, shape, "but needs one element");
    }
  }

 protected:
  Plan plan_for(const Shape& x) const override {
    if (form_ == Form::gemm) return multiply_rows(problem_, x);
    const auto& [window, c, k] =
        std::tie(problem_.window, problem_.in_channels, problem_.out_channels);
    const Plan plan = form_ == Form::transposed ? slide_back(window, transposition_, x, k, c)
                                                : slide(window, x, c, k);
    check_image_is_not_empty("X", x);
    return plan;
  }

 private:
  static constexpr size_t kW = 1, kB = 2;
  static constexpr int64_t kRequantizing = 3;

  bool is_integer() const { return record_of(dtype).kind != TypeKind::float_number; }

  void add_operand(const std::string& name, DType type, OperandKind kind) {
    operands.push_back({.name = name,
                        .element_type = static_cast<int>(type),
                        .batched = kind == OperandKind::full});
    kinds_.push_back(kind);
  }

  void read_epilogue(Attributes& attributes, DType result) {
    std::vector<bool> is_scalar{false};
    if (attributes.has("operands") || attributes.has("operand_dtypes")) {
      const std::vector<int64_t> codes = attributes.integers("operands");
      const std::vector<DType> types = attributes.dtypes("operand_dtypes", codes.size());
      for (size_t index = 0; index < codes.size(); ++index) {
        const OperandKind kind = epilogue.operands.emplace_back(OperandKind(codes[index]));
        if (kind != OperandKind::full && types[index] != DType::f32) {
          throw std::invalid_argument("only an operand of the result's shape may not be fp32");
        }
        add_operand('e' + std::to_string(index), types[index], kind);
        is_scalar.push_back(kind == OperandKind::scalar);
      }
    }
    epilogue.expression = read_expression(attributes, is_scalar.size(), is_quantizing);
    check_quantizing(epilogue.expression, is_scalar, result);
    if (result == DType::int32 && !epilogue.expression.empty()) {
      throw std::invalid_argument("a result in int32 takes no expression");
    }
    attributes.flag("fallback_unsigned");
    if (attributes.integer("fallback_product") == kRequantizing &&
        (epilogue.expression.empty() || epilogue.expression[0].code != Operator::quantize_uint8)) {
      throw std::invalid_argument("fallback_product needs a first step that quantizes to uint8");
    }
  }

  Form form_;
  ConvProblem problem_;
  Shape weight_shape_;
  Transposition transposition_;
  std::vector<OperandKind> kinds_{OperandKind::channel, OperandKind::channel};  // From B on.
};

}  // namespace

extern const CreateOp kCkQuantizedConv = make_op<QuantizedProduct, Form::convolution>;
extern const CreateOp kCkQuantizedConvTranspose = make_op<QuantizedProduct, Form::transposed>;
extern const CreateOp kCkQuantizedGemm = make_op<QuantizedProduct, Form::gemm>;

}  // namespace ckconv::ort
