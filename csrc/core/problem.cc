#include "core/problem.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace ckconv {

Geometry Window::over(int64_t batch, const Dims& image, Overhang overhang) const {
  Geometry geometry{.batch = batch, .in = image, .pads_begin = pads_begin};
  for (int axis = 0; axis < 3; ++axis) {
    int64_t padding = pads_begin[axis] + pads_end[axis];
    if (auto_pad != AutoPad::none) {
      const int64_t last_start = (ceil_div(image[axis], strides[axis]) - 1) * strides[axis];
      padding = std::max<int64_t>(last_start + span(axis) - image[axis], 0);
      geometry.pads_begin[axis] = (padding + (auto_pad == AutoPad::same_lower)) / 2;
    }
    const int64_t room = image[axis] + padding - span(axis);
    const bool rounds_down = overhang == Overhang::rounded_down && room < 0;
    geometry.out[axis] = (rounds_down ? -ceil_div(-room, strides[axis]) : room / strides[axis]) + 1;
    if (overhang == Overhang::refused ? room < 0 : geometry.out[axis] < 0) {
      throw std::invalid_argument("the window spans " + std::to_string(span(axis)) +
                                  " elements, but the padded image has " +
                                  std::to_string(image[axis] + padding) + " on spatial axis " +
                                  std::to_string(axis - (3 - rank)));
    }
  }
  return geometry;
}

Geometry Window::transposed_over(int64_t batch, const Dims& image,
                                 const Transposition& transposition) const {
  Geometry geometry{.batch = batch, .out = image, .pads_begin = pads_begin};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t whole =
        (image[axis] - 1) * strides[axis] + span(axis) + transposition.output_padding[axis];
    if (auto_pad != AutoPad::none) {
      geometry.in[axis] = transposition.output_shape[axis];
      const int64_t excess = std::max<int64_t>(whole - geometry.in[axis], 0);
      geometry.pads_begin[axis] = (excess + (auto_pad == AutoPad::same_lower)) / 2;
      continue;
    }
    geometry.in[axis] = whole - pads_begin[axis] - pads_end[axis];
    if (geometry.in[axis] < 1) {
      throw std::invalid_argument("the pads leave none of the result's " + std::to_string(whole) +
                                  " elements on spatial axis " + std::to_string(axis - (3 - rank)));
    }
  }
  return geometry;
}

}  // namespace ckconv
