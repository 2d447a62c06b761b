// The attributes and shapes that float and quantized products share.
#pragma once

#include "ort/ops/op.h"

namespace ckconv::ort {

// Without an epilogue. One with no window is a matrix product.
ConvProblem read_product(Attributes& attributes, bool has_window);
Transposition read_transposition(Attributes& attributes, const Window& window);
Shape weight_shape_of(const ConvProblem& problem);
// The plan of a matrix product.
Plan multiply_rows(const ConvProblem& problem, const Shape& x);

}  // namespace ckconv::ort
