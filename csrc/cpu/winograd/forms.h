// Winograd's minimal filtering, as the inner loops see it. F(m, r) gives m outputs of a filter of r
// taps from m + r - 1 products, one for each point at which both sides are evaluated.
#pragma once

#include <cstdint>

namespace ckconv::cpu {

// F(outputs, taps), along one axis or along each of two.
struct Form {
  int axes;
  int outputs;
  int taps;
  bool sums_gradients = false;  // Whether the weight gradient may take it too.
};

// The rounding error grows with the points. F(5, 3) on two axes and F(6, 3) on one would save a
// tenth of the time, but double it, which takes sensitive models past the bound for a whole one.
inline constexpr Form kForms[] = {{2, 4, 3, true}, {2, 4, 2, true}, {2, 4, 4},
                                  {2, 3, 5},       {1, 4, 3, true}, {1, 5, 2},
                                  {1, 5, 4},       {1, 6, 5, true}, {1, 4, 7}};
inline constexpr int kFormCount = sizeof kForms / sizeof kForms[0];
inline constexpr int kMostTileOutputs = 16, kMostPoints = 49;

// Every result of a transform bears the rounding errors of its largest product. So results are
// trusted only if that is far from overflow, and each has a channel with at least this share of it.
inline constexpr float kMostProduct = 0x1p100f, kLeastShare = 0x1p-9f;

// A small grid of rows of floats, each with room for whole vectors. A form of one axis has one
// line.
struct Grid {
  const float* data;  // The row at `begin`.
  int64_t strides[2];
  int begin[2];  // Rows outside these bounds are zero, and are not read.
  int end[2];
};

// One row of floats for each point.
struct PointRows {
  float* data;
  int64_t stride;

  float* at(int64_t point) const { return data + point * stride; }
};

// A row of sums for each tap of a piece, with room for whole vectors.
struct TapSums {
  float* data;
  int64_t strides[2];
  int end[2];
};

struct Transforms {
  using ToPoints = void (*)(const Grid& from, int64_t length, PointRows to);
  // Writes the pixels before `end` as dense rows of `length`, rounded up to whole vectors; `to` has
  // room for a whole tile. Returns false if the direct sum is needed.
  using FromPoints = bool (*)(PointRows from, int64_t length, const int (&end)[2], float* to);

  ToPoints inputs;
  ToPoints weights;
  FromPoints outputs;

  // These are null unless the form sums gradients.
  ToPoints gradients = nullptr;
  // Takes the size of the largest product so far, and returns the new one. A NaN is the largest.
  float (*add_taps)(PointRows from, int64_t length, const TapSums& to, float largest) = nullptr;
};

// Bytes that may lie outside every tensor.
struct ByteRange {
  uintptr_t address;
  int64_t size;
};

// The product at one point: [rows][depth] times [depth][columns].
struct PointProduct {
  const float* a;
  int64_t a_stride;
  int64_t a_step = 1;  // Along the depth.
  int64_t rows;
  int64_t depth;
  const float* b;   // Its rows, and those of `sums`, are rounded up to whole vectors.
  int64_t columns;  // At most the path's `panel_width`.
  float* sums;
  bool resume;         // Whether to add to `sums`.
  ByteRange ahead[2];  // Fetched into the cache meanwhile.
};

// The products at one line of points of F(4, 3) on two axes, for a few tiles and one vector of
// columns. The weights are transformed on the way, and the sums have the bits of a PointProduct's.
struct LineProduct {
  static constexpr int kForm = 0, kTaps = kForms[kForm].taps;
  static constexpr int kPoints = kForms[kForm].outputs + kTaps - 1;
  // The sums leave no registers for offsets, so the layout of A is fixed.
  static constexpr int kMostRows = 4, kDepth = 32, kPointStride = 144;

  int line;
  const float* a;  // Each point has room for kMostRows dense rows of kDepth.
  int64_t rows;
  const float* taps;
  int64_t tap_strides[2];
  int64_t width;  // From row to row, of the taps and of the sums.
  PointRows sums;
  bool resume;
  ByteRange ahead;
};

}  // namespace ckconv::cpu
