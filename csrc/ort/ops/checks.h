// The checks of attributes and shapes that several ops share. They throw std::invalid_argument.
#pragma once

#include <span>
#include <string>

#include "ort/ops/op.h"

namespace ckconv::ort {

[[noreturn]] void refuse_shape(const char* name, const Shape& shape, const std::string& fault);
void expect_shape(const char* name, const Shape& shape, const Shape& expected);
void check_limits(const char* name, const Shape& shape);
void check_activation(const char* name, const Shape& x, size_t rank, size_t channel_axis,
                      int64_t channels);
// An empty batch has no image, so it passes.
void check_image_is_not_empty(const char* name, const Shape& x);

// Puts up to three values on the trailing axes.
Dims to_dims(std::span<const int64_t> values, int64_t fill);
// From and to a channels-last shape.
Dims image_of(const Shape& x);
Shape activation_shape(int64_t batch, const Dims& image, size_t rank, int64_t channels);

Shape to_last_perm(size_t rank);
Shape to_first_perm(size_t rank);
void check_permutations(const Attributes& attributes, size_t rank);

Window read_window(Attributes& attributes);
void check_pool_pads(const Window& window);
// The attributes `scales` and `zero_points`, of so many inputs and the result.
void check_requantizing(Attributes& attributes, size_t inputs);
// What a pad pads a tensor of that type with.
float read_fill(Attributes& attributes, DType dtype);
// The plan of a window that slides over X, and that of a transposed convolution of X.
Plan slide(const Window& window, const Shape& x, int64_t in_channels, int64_t out_channels,
           Overhang = Overhang::refused);
Plan slide_back(const Window& window, const Transposition& transposition, const Shape& x,
                int64_t x_channels, int64_t y_channels);

}  // namespace ckconv::ort
