// The geometry of the ops that take a dense tensor as it lies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ckconv {

inline constexpr size_t kMaxRank = 6;

using Shape = std::vector<int64_t>;

int64_t product(std::span<const int64_t> sizes);

// The elements from one index to the next, on each axis.
Shape dense_strides(const Shape& shape);

// The indices that a slice takes of one axis.
struct SlicedAxis {
  int64_t first;
  int64_t count;
  int64_t step;

  // Clamps the bounds as ONNX does.
  static SlicedAxis of(int64_t size, int64_t start, int64_t end, int64_t step);
};

enum class PadMode { constant, reflect, edge };

enum class ResizeMode { nearest, linear };
enum class Coordinates { half_pixel, pytorch_half_pixel, align_corners, asymmetric };
enum class NearestMode { round_prefer_floor, round_prefer_ceil, floor, ceil };

// One axis of a resize. The arithmetic is fp32 in ONNX Runtime's order, since the last bit of a
// coordinate can decide which pixel is nearest.
struct ResizedAxis {
  int64_t in;
  int64_t out;
  float scale;

  // Where an output index lies in the input: from 0 to `in - 1`.
  double source(Coordinates coordinates, int64_t index) const;
};

int64_t nearest_index(NearestMode mode, double source);

}  // namespace ckconv
