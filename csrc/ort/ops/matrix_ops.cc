// The products of two activations: the matrix product, and attention. Neither has a CPU kernel.
#include <algorithm>
#include <numeric>

#include "ort/ops/checks.h"
#include "ort/ops/tensor_op.h"

namespace ckconv::ort {
namespace {

void require(bool holds, const char* need) {
  if (!holds) throw std::invalid_argument(std::string("it needs ") + need);
}

bool is_permutation(const Shape& perm) {
  Shape rising(perm.size());
  std::iota(rising.begin(), rising.end(), 0);
  return std::ranges::is_permutation(perm, rising);
}

Shape permuted(const Shape& shape, const Shape& perm) {
  Shape result;
  for (const int64_t axis : perm) result.push_back(shape[axis]);
  return result;
}

bool may_equal(int64_t a, int64_t b) { return a == b || a == kUnknown || b == kUnknown; }

// The inputs are the factors, and then any addend of their first product.
class MatrixProduct : public TensorOp {
 public:
  MatrixProduct(Attributes& attributes, size_t factors) : TensorOp(attributes), factors_(factors) {
    keeps_batch = false;
    declare_shapes(attributes);
    while (operands.size() + 1 < factors) add_operand(dtype);
    if (attributes.has("addend_dtype")) add_operand(attributes.dtype("addend_dtype"));
    require(shapes_.size() == operands.size() + 1, "a shape for each input");
    read_views(attributes);
    perm_ = attributes.integers("perm", rank());
    require(is_permutation(perm_), "a perm that names each axis once");
    attributes.real("scale");
    if (attributes.has("tf32")) {
      attributes.integer("tf32");
      require(dtype == DType::f32, "fp32 tensors for tf32");
    }
  }

  Shape output_shape(std::span<const Tensor> inputs) const override {
    const size_t rows = rank() - 2, columns = rank() - 1;
    std::vector<Shape> seen;
    Shape y(rank(), 1);
    for (size_t index = 0; index < inputs.size(); ++index) {
      const Shape& sizes = seen.emplace_back(sizes_of_view(index, inputs[index].shape));
      const auto expect = [&](bool holds, const char* fault) {
        if (holds) return;
        refuse_shape(operands[index].name.c_str(), inputs[index].shape,
                     "whose view [" + joined(sizes) + "] " + fault);
      };
      for (size_t axis = 0; axis < rows; ++axis) {
        if (sizes[axis] == 1) continue;
        expect(y[axis] == 1 || may_equal(y[axis], sizes[axis]), "does not broadcast");
        if (y[axis] == 1 || y[axis] == kUnknown) y[axis] = sizes[axis];
      }
      if (index == factors_) {
        expect((sizes[rows] == 1 || may_equal(sizes[rows], seen[0][rows])) &&
                   (sizes[columns] == 1 || may_equal(sizes[columns], seen[1][columns])),
               "does not broadcast to the product that it is added to");
      } else if (index > 0) {
        expect(may_equal(sizes[rows], seen[index - 1][columns]),
               "needs a row for each column of the factor before it");
      }
    }
    y[rows] = seen[0][rows];
    y[columns] = seen[factors_ - 1][columns];
    return permuted(y, perm_);
  }

 private:
  struct View {
    Shape lengths;
    Shape perm;
  };

  // The table lists the first input.
  void add_operand(DType type) {
    operands.push_back({operand_name(operands.size() + 1), static_cast<int>(type)});
  }

  void read_views(Attributes& attributes) {
    const size_t count = shapes_.size() * rank();
    const Shape starts = attributes.integers("starts", count);
    const Shape lengths = attributes.integers("lengths", count);
    const Shape perms = attributes.integers("perms", count);
    views_.resize(shapes_.size());
    for (size_t at = 0; at < count; ++at) {
      const int64_t size = shapes_[at / rank()][at % rank()];
      require(size == kUnknown ? starts[at] == 0 && lengths[at] == kUnknown
                               : lengths[at] >= 0 && starts[at] + lengths[at] <= size,
              "blocks inside its shapes, with all of each dynamic axis");
      views_[at / rank()].lengths.push_back(lengths[at]);
      views_[at / rank()].perm.push_back(perms[at]);
    }
    require(std::ranges::all_of(views_, is_permutation, &View::perm),
            "perms that name each axis once");
  }

  Shape sizes_of_view(size_t index, const Shape& shape) const {
    Shape block = views_[index].lengths;
    for (size_t axis = 0; axis < rank(); ++axis) {
      if (block[axis] == kUnknown) block[axis] = shape[axis];
    }
    return permuted(block, views_[index].perm);
  }

  size_t factors_;
  std::vector<View> views_;
  Shape perm_;
};

class Attention : public MatrixProduct {
 public:
  explicit Attention(Attributes& attributes) : MatrixProduct(attributes, 3) {
    constexpr int64_t kZeroedIfMasked = 1;
    attributes.flag("causal");
    require(attributes.integer("zeroed") != kZeroedIfMasked || attributes.has("addend_dtype"),
            "a mask to zero rows by");
  }
};

}  // namespace

extern const CreateOp kCkMatMul = make_op<MatrixProduct, size_t{2}>;
extern const CreateOp kCkAttention = make_op<Attention>;

}  // namespace ckconv::ort
