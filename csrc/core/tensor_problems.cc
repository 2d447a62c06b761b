#include "core/tensor_problems.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

#include "core/problem.h"

namespace ckconv {

int64_t product(std::span<const int64_t> sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies{});
}

Shape dense_strides(const Shape& shape) {
  Shape strides(shape.size());
  std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                      std::multiplies{});
  return strides;
}

SlicedAxis SlicedAxis::of(int64_t size, int64_t start, int64_t end, int64_t step) {
  if (size == 0) return {0, 0, step};
  const int64_t backwards = step < 0;
  start = std::clamp<int64_t>(start < 0 ? start + size : start, 0, size - backwards);
  end = std::clamp(end < 0 ? end + size : end, -backwards, size - backwards);
  const int64_t distance = std::max<int64_t>(backwards ? start - end : end - start, 0);
  return {start, ceil_div(distance, std::abs(step)), step};
}

double ResizedAxis::source(Coordinates coordinates, int64_t index) const {
  if (scale == 1) return double(std::min(index, in - 1));
  float at = 0;
  if (coordinates == Coordinates::asymmetric) {
    at = float(index) / scale;
  } else if (coordinates == Coordinates::align_corners) {
    if (out > 1) at = float(index) * (float(in) - 1) / (float(out) - 1);
  } else if (coordinates == Coordinates::half_pixel || out > 1) {
    at = (float(index) + 0.5f) / scale - 0.5f;
  }
  return std::clamp<double>(at, 0, double(in - 1));
}

int64_t nearest_index(NearestMode mode, double source) {
  // A coordinate this near to a half counts as one.
  constexpr double kTie = 1e-6f;
  switch (mode) {
    case NearestMode::round_prefer_floor:
      return int64_t(std::ceil(source - 0.5 - kTie));
    case NearestMode::round_prefer_ceil:
      return int64_t(source + 0.5 + kTie);
    case NearestMode::ceil:
      return int64_t(std::ceil(source));
    default:
      return int64_t(source);
  }
}

}  // namespace ckconv
