// The inner loops, which vector/path.cc compiles once for each instruction set. They see pointers
// and strides only, in elements; geometry, blocking and threads are the callers' business.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/winograd_forms.h"

namespace ckconv::cpu {

// The rows of a register tile, on every path.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kMaxPanelWidth = 64;
inline constexpr int64_t kMaxLanes = 16;

class FusedEpilogue;

// Where sums end up: y = clamp(sum + bias + residual), rounded to `dtype`.
struct Output {
  DType dtype;
  void* y;
  const void* residual;  // Laid out like y, or null.
  const float* bias;     // One for each channel, or null.
  float clamp_min;
  float clamp_max;
  // Where there is one, the inner loops are asked for bare sums, and it does all of the above.
  const FusedEpilogue* fused = nullptr;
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

// Where the rows of a matrix start: `stride` apart, unless there are `offsets`.
struct Rows {
  int64_t stride;
  const int64_t* offsets;
};

// An operand of an expression, and its result.
struct Source {
  DType dtype;
  const void* data;
  Rows rows;
  bool repeats_column;  // Each row holds one value.
};

struct Target {
  DType dtype;
  void* data;
  Rows rows;
};

struct Normalization {
  const float* scale;
  const float* bias;
  float epsilon;
};

// The offsets of the two inputs that an output lies between, on one axis.
struct Neighbours {
  int64_t below;
  int64_t above;
  float weight;  // Of the one above.
};

// Neighbouring output pixels of a linear resize, as a weighted sum of input lines.
struct Interpolation {
  DType dtype;
  const void* x;
  int lines;  // 1, 2 or 4.
  int64_t offsets[4];
  float weights[4];
  const Neighbours* columns;  // One for each pixel.
  int64_t pixels;
  int64_t channels;
  void* y;
};

struct VectorPath {
  const char* name;
  int64_t lanes;
  int64_t panel_width;

  void (*multiply)(const Product& product);
  void (*multiply_point)(const PointProduct& product);
  const Transforms* transforms;  // One for each of kForms.
  // `sums` is [rows][columns, rounded up], and `offsets` are those of each row's channel 0 in y.
  void (*finish_panel)(const float* sums, int64_t rows, const int64_t* offsets,
                       int64_t first_channel, int64_t columns, const Output& output);
  void (*depthwise)(const WindowRun& run, const DepthwiseFilter& filter, const Output& output);
  // Leaves the bare sums, as [pixels][channels].
  void (*depthwise_sums)(const WindowRun& run, const DepthwiseFilter& filter, DType dtype,
                         float* sums);
  // Adds up each group of neighbouring sums, in place.
  void (*join_groups)(float* sums, int64_t groups, int64_t group_size);
  void (*finish_pixels)(const float* sums, int64_t pixels, int64_t channels, const Output& output,
                        int64_t offset, int64_t stride);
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
  // There are always three arguments, of which the operator reads its own.
  void (*apply)(Operator code, const float* const* arguments, float* to, int64_t count);
  // A block is dense. Reading one needs room for a vector past its end.
  void (*read_block)(const Source& from, int64_t rows, int64_t columns, float* to);
  void (*write_block)(const float* from, int64_t rows, int64_t columns, const Target& to);
  void (*interpolate)(const Interpolation& line);
  void (*row_means)(DType dtype, const void* x, int64_t rows, int64_t columns, void* y);
  void (*normalize_rows)(DType dtype, const void* x, int64_t rows, int64_t columns,
                         const Normalization& norm, void* y);
  // Adds each column's values, and their squares, over a few dense rows.
  void (*add_column_moments)(DType dtype, const void* x, int64_t rows, int64_t columns,
                             double* sums, double* squares);
};

extern const VectorPath avx512_path;
extern const VectorPath avx2_path;
extern const VectorPath portable_path;

// Throws std::invalid_argument if CKCONV_CPU_ISA names no path that this processor runs.
const VectorPath& chosen_path();

}  // namespace ckconv::cpu
