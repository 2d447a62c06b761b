// Where a kernel finds its weights and puts its pixels. Through these, backward data runs on the
// forward kernels.
#pragma once

#include <functional>

#include "core/problem.h"

namespace ckconv::cpu {

// A block of a group's weights, seen as a matrix of [taps x input channels][output channels].
// A depthwise filter is one matrix of [taps][channels].
struct WeightBlock {
  int64_t group;
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
};

// Writes a block as fp32, with `stride` floats from row to row.
using ReadWeights = std::function<void(const WeightBlock&, float* to, int64_t stride)>;

// The offsets of a kernel's output pixels in y, in elements.
struct Placement {
  int64_t origin;
  int64_t image_stride;
  Dims strides;

  static Placement dense(const Dims& image, int64_t channels) {
    return {0,
            volume(image) * channels,
            {image[1] * image[2] * channels, image[2] * channels, channels}};
  }

  int64_t line_start(int64_t image, int64_t d, int64_t h) const {
    return origin + image * image_stride + d * strides[0] + h * strides[1];
  }
};

}  // namespace ckconv::cpu
