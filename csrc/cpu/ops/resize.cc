#include <algorithm>

#include "cpu/ops/gather.h"
#include "cpu/support/buffers.h"
#include "cpu/support/lines.h"
#include "cpu/support/tasks.h"
#include "cpu/support/vector_path.h"
#include "cpu/tensor_kernels.h"

namespace ckconv::cpu {
namespace {

std::vector<Neighbours> neighbours(const ResizedAxis& axis, Coordinates coordinates,
                                   int64_t stride) {
  std::vector<Neighbours> pairs(axis.out);
  for (int64_t index = 0; index < axis.out; ++index) {
    const double source = axis.source(coordinates, index);
    const auto below = int64_t(source);
    pairs[index] = {below * stride, std::min(below + 1, axis.in - 1) * stride,
                    float(source - double(below))};
  }
  return pairs;
}

// Blends the lines along one more axis, which doubles them unless the output lies on an input.
void blend(Interpolation& line, const Neighbours& pair) {
  const int lines = line.lines;
  for (int i = 0; i < lines; ++i) {
    if (pair.weight != 0) {
      line.offsets[line.lines] = line.offsets[i] + pair.above;
      line.weights[line.lines++] = line.weights[i] * pair.weight;
    }
    line.offsets[i] += pair.below;
    line.weights[i] *= 1 - pair.weight;
  }
}

}  // namespace

void resize_nearest(const TensorView& x, std::span<const ResizedAxis> axes, Coordinates coordinates,
                    NearestMode mode, void* y, const ParallelFor& parallel_for) {
  const Shape strides = dense_strides(x.shape);
  std::vector<GatherAxis> picked(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    GatherAxis& stretches = picked[axis];
    if (axes[axis].scale == 1 && axes[axis].in == axes[axis].out) {
      stretches.push_back({axes[axis].out, 0, strides[axis]});
      continue;
    }
    for (int64_t index = 0; index < axes[axis].out; ++index) {
      const int64_t offset =
          nearest_index(mode, axes[axis].source(coordinates, index)) * strides[axis];
      if (stretches.empty() || stretches.back().offset != offset)
        stretches.push_back({0, offset, 0});
      ++stretches.back().count;
    }
  }
  gather(x.dtype, picked, 0, x.data, y, parallel_for);
}

void resize_linear(const TensorView& x, std::span<const ResizedAxis> axes, Coordinates coordinates,
                   void* y, const ParallelFor& parallel_for) {
  const VectorPath& path = chosen_path();
  const Shape strides = dense_strides(x.shape);
  const int64_t channels = x.shape.back();
  Dims image{1, 1, 1};
  std::array<std::vector<Neighbours>, 3> pairs;
  pairs.fill({{0, 0, 0}});
  for (size_t axis = 1; axis + 1 < axes.size(); ++axis) {
    const size_t spatial = axis + 4 - axes.size();
    image[spatial] = axes[axis].out;
    pairs[spatial] = neighbours(axes[axis], coordinates, strides[axis]);
  }
  run_ranges(parallel_for, x.shape[0] * volume(image), channels, [&](int64_t first, int64_t end) {
    for_each_line(image, first, end, [&](const Line& line) {
      Interpolation work{.dtype = x.dtype,
                         .x = x.data,
                         .lines = 1,
                         .offsets = {line.image * strides[0]},
                         .weights = {1},
                         .columns = &pairs[2][line.begin],
                         .pixels = line.end - line.begin,
                         .channels = channels,
                         .y = element(y, x.dtype, (line.start + line.begin) * channels)};
      blend(work, pairs[0][line.d]);
      blend(work, pairs[1][line.h]);
      path.interpolate(work);
    });
  });
}

}  // namespace ckconv::cpu
