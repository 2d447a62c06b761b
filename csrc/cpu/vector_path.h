// The inner loops, which vector/path.cc compiles once for each instruction set. They see pointers
// and strides only, in elements; geometry, blocking and threads are the callers' business.
#pragma once

#include <cstdint>

#include "core/problem.h"

namespace ckconv::cpu {

// The rows of a register tile, on every path.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kMaxLanes = 16;

// Where sums end up: y = clamp(sum + bias + residual), rounded to `dtype`.
struct Output {
  DType dtype;
  void* y;
  const void* residual;  // Laid out like y, or null.
  const float* bias;     // One for each channel, or null.
  float clamp_min;
  float clamp_max;
};

// A times one panel of B. A row of A is `segments` runs of `length` floats that may lie anywhere.
struct Product {
  // [segments][rows]. A null in a tile's first row says that the whole tile is zero there.
  const float* const* a;
  int64_t rows;
  int64_t segments;
  int64_t length;
  const float* b;   // [segments * length][columns, rounded up to whole vectors]
  int64_t columns;  // At most the path's `panel_width`.
  float* sums;      // [rows][columns, rounded up], kept between the pieces of a long reduction.
  bool resume;      // Whether to start from `sums`, or from zero.
  const Output* output;        // Null leaves the result in `sums`.
  const int64_t* row_offsets;  // Of each row's channel 0 in y.
  int64_t first_channel;
  const float* next_b;  // Fetched into the cache meanwhile.
  int64_t next_b_size;
};

// Neighbouring output pixels of a channel-wise op whose windows all keep the same taps.
struct WindowRun {
  const void* x;  // The first pixel's first tap inside the image.
  int64_t taps[3];
  int64_t input_strides[3];   // From tap to tap.
  int64_t first_tap;          // Counted over the whole filter.
  int64_t filter_strides[2];  // In taps.
  int64_t pixels;
  int64_t pixel_stride;
  int64_t channels;  // The sums at each pixel.
  int64_t y_offset;
  int64_t y_stride;  // From pixel to pixel.
};

struct DepthwiseFilter {
  const float* weights;  // [filter..., padded_channels], which are whole vectors.
  int64_t padded_channels;
  const int32_t* sources;  // Each output's input channel, padded alike; null with no multiplier.
};

// sums[row][column] += a[pixel][row] * b[pixel][column], over some pixels.
struct OuterProduct {
  const float* a;
  int64_t a_stride;
  const float* b;  // [pixels][columns, rounded up to whole vectors]
  int64_t pixels;
  int64_t rows;
  int64_t columns;  // At most the path's `panel_width`.
  float* sums;      // Has room for whole vectors.
  int64_t sums_stride;
};

// sums[tap][channel] += x[pixel, tap][the channel's source] * dy[pixel][channel], over some pixels.
struct TapProducts {
  DType dtype;
  const void* x;  // At channel 0, like dy.
  int64_t x_stride;
  int64_t tap_stride;
  const void* dy;
  int64_t dy_stride;
  int64_t pixels;
  int64_t taps;
  int64_t first_channel;  // Whole vectors.
  int64_t channels;
  const int32_t* sources;  // As in a DepthwiseFilter.
  float* sums;             // At the first channel. Has room for whole vectors.
  int64_t sums_stride;
};

struct VectorPath {
  const char* name;
  int64_t lanes;
  int64_t panel_width;

  void (*multiply)(const Product& product);
  void (*depthwise)(const WindowRun& run, const DepthwiseFilter& filter, const Output& output);
  // Each output is the sum of `group_size` neighbouring channels. `sums` has room for the run's.
  void (*depthwise_joined)(const WindowRun& run, const DepthwiseFilter& filter, int64_t group_size,
                           float* sums, const Output& output);
  // Writes one pixel whose sums are zero.
  void (*finish_zeros)(const Output& output, int64_t offset, int64_t channels);
  void (*add_outer_products)(const OuterProduct& product);
  void (*add_tap_products)(const TapProducts& products);
  // sums[c] += from[row * stride + c] over the rows. `sums` has room for whole vectors.
  void (*add_rows)(DType dtype, const void* from, int64_t stride, int64_t rows, int64_t columns,
                   float* sums);
  // Adds whole vectors of sums to their totals, and leaves in `sums` what the rounding lost.
  void (*carry)(float* sums, float* totals, int64_t count);
  void (*max_pool)(const WindowRun& run, DType dtype, void* y);
  void (*average_pool)(const WindowRun& run, float divisor, DType dtype, void* y);
  // y[c] is the mean of x[row * stride + c] over the rows.
  void (*column_means)(DType dtype, const void* x, int64_t rows, int64_t stride, int64_t columns,
                       void* y);
  void (*widen)(DType dtype, const void* from, float* to, int64_t count);
  void (*widen_rows)(DType dtype, const void* from, int64_t from_stride, int64_t rows,
                     int64_t columns, float* to, int64_t to_stride);
  void (*narrow)(DType dtype, const float* from, void* to, int64_t count);
  // Both matrices are dense, and need room for `rows` and `columns` rounded up to whole vectors.
  void (*transpose)(const float* from, int64_t rows, int64_t columns, float* to);
};

extern const VectorPath avx512_path;
extern const VectorPath avx2_path;
extern const VectorPath portable_path;

// Throws std::invalid_argument if CKCONV_CPU_ISA names no path that this processor runs.
const VectorPath& chosen_path();

}  // namespace ckconv::cpu
