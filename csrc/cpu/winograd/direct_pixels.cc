#include "cpu/winograd/direct_pixels.h"

#include <algorithm>

#include "cpu/winograd/forms.h"

namespace ckconv::cpu {
namespace {

constexpr int64_t kMostChannels = 128;
constexpr float kZeros[kMostChannels] = {};

// The number of the input pixel that a tap meets, or -1 in the padding.
int64_t input_of(const ImagePanel& operands, const Dims& pixel, const Dims& tap) {
  const Window& window = operands.problem.window;
  const Geometry& geometry = operands.geometry;
  int64_t index = operands.image;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t position = pixel[axis] * window.strides[axis] - geometry.pads_begin[axis] +
                             tap[axis] * window.dilations[axis];
    if (position < 0 || position >= geometry.in[axis]) return -1;
    index = index * geometry.in[axis] + position;
  }
  return index;
}

}  // namespace

void sum_pixels(const ImagePanel& operands, std::span<const Dims> pixels, float* sums) {
  const VectorPath& path = chosen_path();
  const ConvProblem& problem = operands.problem;
  const int64_t channels = problem.in_channels / problem.groups;
  const float* rows[kMostTileOutputs];
  float widened[kMostTileOutputs][kMostChannels];
  Product product{};
  product.a = rows;
  product.rows = std::ssize(pixels);
  product.segments = 1;
  product.columns = operands.weights.stride(operands.column);
  product.sums = sums;
  for (int64_t tap = 0; tap < volume(problem.window.filter); ++tap) {
    const Dims position = position_in(problem.window.filter, tap);
    for (int64_t channel = 0; channel < channels; channel += kMostChannels) {
      product.length = std::min(kMostChannels, channels - channel);
      for (size_t row = 0; row < pixels.size(); ++row) {
        const int64_t input = input_of(operands, pixels[row], position);
        const int64_t offset = input * problem.in_channels + operands.group * channels + channel;
        if (input < 0) {
          rows[row] = kZeros;
        } else if (problem.dtype == DType::f32) {
          rows[row] = static_cast<const float*>(operands.x) + offset;
        } else {
          path.widen(problem.dtype, element(operands.x, problem.dtype, offset), widened[row],
                     product.length);
          rows[row] = widened[row];
        }
      }
      product.b = operands.weights.at(operands.group, operands.column, tap * channels + channel);
      product.next_b = product.b;
      path.multiply(product);
      product.resume = true;
    }
  }
}

}  // namespace ckconv::cpu
