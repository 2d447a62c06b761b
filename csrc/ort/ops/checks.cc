#include "ort/ops/checks.h"

#include <algorithm>
#include <numeric>
#include <stdexcept>

namespace ckconv::ort {

void refuse_shape(const char* name, const Shape& shape, const std::string& fault) {
  throw std::invalid_argument(std::string(name) + " has the shape [" + joined(shape) + "], " +
                              fault);
}

void expect_shape(const char* name, const Shape& shape, const Shape& expected) {
  if (shape != expected) refuse_shape(name, shape, "not [" + joined(expected) + "]");
}

void check_limits(const char* name, const Shape& shape) {
  if (std::ranges::max(shape) > kLargestSize)
    refuse_shape(name, shape, "with an axis of 2^31 or more");
  element_count(shape);
}

void check_activation(const char* name, const Shape& x, size_t rank, size_t channel_axis,
                      int64_t channels) {
  if (x.size() != rank) refuse_shape(name, x, "but needs " + std::to_string(rank) + " axes");
  if (x[channel_axis] != channels && x[channel_axis] != kUnknown) {
    refuse_shape(name, x,
                 "but needs " + std::to_string(channels) + " channels on axis " +
                     std::to_string(channel_axis));
  }
  check_limits(name, x);
}

void check_image_is_not_empty(const char* name, const Shape& x) {
  const auto first_empty = std::ranges::find(x, 0);
  if (first_empty != x.begin() && first_empty != x.end()) refuse_shape(name, x, "an empty image");
}

Dims to_dims(std::span<const int64_t> values, int64_t fill) {
  Dims dims{fill, fill, fill};
  std::ranges::copy(values, dims.end() - values.size());
  return dims;
}

Dims image_of(const Shape& x) { return to_dims(std::span(x).subspan(1, x.size() - 2), 1); }

Shape activation_shape(int64_t batch, const Dims& image, size_t rank, int64_t channels) {
  Shape shape{batch};
  shape.insert(shape.end(), image.end() - rank, image.end());
  shape.push_back(channels);
  return shape;
}

Shape to_last_perm(size_t rank) {
  Shape perm(rank + 2);
  std::iota(perm.begin(), perm.end(), 0);
  std::rotate(perm.begin() + 1, perm.begin() + 2, perm.end());
  return perm;
}

Shape to_first_perm(size_t rank) {
  Shape perm(rank + 2);
  std::iota(perm.begin(), perm.end(), 0);
  std::rotate(perm.begin() + 1, perm.end() - 1, perm.end());
  return perm;
}

// Only the fallback functions use these, but with other values they would disagree with us.
void check_permutations(const Attributes& attributes, size_t rank) {
  attributes.expect("to_first", to_first_perm(rank));
  attributes.expect("to_last", to_last_perm(rank));
}

Window read_window(Attributes& attributes) {
  const size_t rank = attributes.length("kernel_shape");
  Window window{.rank = static_cast<int>(rank),
                .filter = to_dims(attributes.integers("kernel_shape", rank), 1),
                .strides = to_dims(attributes.integers("strides", rank), 1),
                .dilations = to_dims(attributes.integers("dilations", rank), 1),
                .auto_pad = attributes.auto_pad()};
  if (window.auto_pad == AutoPad::none) {
    const Shape pads = attributes.integers("pads", 2 * rank);
    window.pads_begin = to_dims(std::span(pads).first(rank), 0);
    window.pads_end = to_dims(std::span(pads).last(rank), 0);
  }
  check_permutations(attributes, rank);
  int64_t reach = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (window.span(axis) > kLargestSize / reach) {
      throw std::invalid_argument("kernel_shape and dilations span 2^31 elements or more");
    }
    reach *= window.span(axis);
  }
  return window;
}

void check_pool_pads(const Window& window) {
  for (size_t axis = 0; axis < 3; ++axis) {
    if (std::max(window.pads_begin[axis], window.pads_end[axis]) >= window.filter[axis]) {
      throw std::invalid_argument("a pool's pads must be smaller than its window");
    }
  }
}

void check_requantizing(Attributes& attributes, size_t inputs) {
  attributes.reals("scales", inputs + 1);
  attributes.integers("zero_points", inputs + 1);
}

float read_fill(Attributes& attributes, DType dtype) {
  const float fill = attributes.real("fill");
  if (dtype == DType::uint8 && !(fill >= 0 && fill <= 255 && fill == float(int(fill)))) {
    throw std::invalid_argument("the attribute fill is no uint8");
  }
  return fill;
}

Plan slide(const Window& window, const Shape& x, int64_t in_channels, int64_t out_channels,
           Overhang overhang) {
  const size_t rank = window.rank;
  check_activation("X", x, rank + 2, rank + 1, in_channels);
  const Dims given = image_of(x);
  Dims image = given;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (given[axis] == kUnknown) image[axis] = window.span(axis);  // Any size that fits.
  }
  Plan plan{.y = x, .geometry = window.over(x[0], image, overhang)};
  for (size_t axis = 3 - rank; axis < 3; ++axis) {
    if (given[axis] == kUnknown) continue;
    const int64_t out = plan.geometry.out[axis];
    if ((out - 1) * window.strides[axis] + window.span(axis) > kLargestSize) {
      refuse_shape("X", x, "with an axis that is 2^31 or more once padded");
    }
    plan.y[axis + rank - 2] = out;
  }
  plan.y.back() = out_channels;
  element_count(plan.y);
  return plan;
}

Plan slide_back(const Window& window, const Transposition& transposition, const Shape& x,
                int64_t x_channels, int64_t y_channels) {
  const size_t rank = window.rank;
  check_activation("X", x, rank + 2, rank + 1, x_channels);
  const Dims given = image_of(x);
  Dims image = given;
  for (size_t axis = 0; axis < 3; ++axis) {
    const int64_t beyond = window.span(axis) + transposition.output_padding[axis];
    if (given[axis] == kUnknown) {
      // Any size that the pads do not swallow.
      const int64_t pads = window.pads_begin[axis] + window.pads_end[axis];
      image[axis] = ceil_div(pads, window.strides[axis]) + 1;
    } else if ((given[axis] - 1) * window.strides[axis] + beyond > kLargestSize) {
      refuse_shape("X", x, "with an axis that grows to 2^31 or more");
    }
  }
  const Geometry geometry = window.transposed_over(x[0], image, transposition);
  Dims result = geometry.in;
  for (size_t axis = 0; axis < 3; ++axis) {
    if (given[axis] == kUnknown && window.auto_pad == AutoPad::none) result[axis] = kUnknown;
  }
  const Shape y = activation_shape(x[0], result, rank, y_channels);
  element_count(y);
  return {y, geometry};
}

}  // namespace ckconv::ort
