#include "core/problem.h"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace ckconv {

Geometry Window::over(int64_t batch, const Dims& image) const {
  Geometry geometry{.batch = batch, .in = image, .pads_begin = pads_begin};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t span = (filter[axis] - 1) * dilations[axis] + 1;
    int64_t padding = pads_begin[axis] + pads_end[axis];
    if (auto_pad != AutoPad::none) {
      const int64_t last_start = (ceil_div(image[axis], strides[axis]) - 1) * strides[axis];
      padding = std::max<int64_t>(last_start + span - image[axis], 0);
      geometry.pads_begin[axis] = (padding + (auto_pad == AutoPad::same_lower)) / 2;
    }
    if (image[axis] + padding < span) {
      throw std::invalid_argument("the window spans " + std::to_string(span) +
                                  " elements, but the padded image has " +
                                  std::to_string(image[axis] + padding) + " on spatial axis " +
                                  std::to_string(axis - (3 - rank)));
    }
    geometry.out[axis] = (image[axis] + padding - span) / strides[axis] + 1;
  }
  return geometry;
}

}  // namespace ckconv
