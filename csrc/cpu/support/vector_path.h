// The inner loops, which vector/path.cc compiles once for each instruction set. They see pointers
// and strides only, in elements; geometry, blocking and threads are the callers' business.
#pragma once

#include <cstdint>

#include "core/problem.h"
#include "cpu/winograd/forms.h"

namespace ckconv::cpu {

// The rows of a register tile, on every path.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kMaxPanelWidth = 64;
inline constexpr int64_t kMaxLanes = 16;

class FusedEpilogue;

// The output pixels that a sliding window keeps in registers. Many images are a multiple of it.
inline constexpr int64_t kSlidingPixels = 7;

// A convolution's epilogue adds its bias, residual and two bounds, and a step for each.
inline constexpr size_t kMaxSources = kMaxOperands + 4;
inline constexpr size_t kMaxValues = kMaxSources + kMaxSteps + 4;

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

// y = clamp(x * weights + bias + residual) for dense fp32 rows, over some of the channels.
struct PointwiseBlock {
  const float* x;  // [rows][depth]
  int64_t rows;
  int64_t depth;
  // [panel][depth][the panel's vectors][lane]. A lone last vector joins the panel before it, and a
  // ragged one starts early.
  const float* weights;
  int64_t first_channel;
  int64_t channels;  // A vector at the least.
  int64_t y_offset;  // Of the first row's channel 0.
  int64_t y_stride;
  Output output;
  const float* next_weights;  // Fetched into the cache meanwhile.
  int64_t next_weights_size;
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

// How a vector of output channels finds its inputs.
enum class Grouping {
  depthwise,      // Each lane reads its own channel.
  within_half,    // A group has as many inputs as outputs, and a whole number fill half a vector.
  whole_vectors,  // No vector has outputs of two groups.
};

// One line of output pixels, and the rows of the filter that meet the image there.
struct SlidingLine {
  int64_t x_offset;  // Of pixel 0's first tap in the first of those rows. It may be padding.
  int64_t y_offset;
  int64_t first_row;
  int64_t rows;
};

// y = clamp(bias + residual + the sums over some neighbouring columns of a filter), in fp32.
struct SlidingPass {
  Grouping grouping;
  int64_t group_inputs;
  int64_t group_outputs;
  int64_t taps;    // 1, 2, 3, 5 or 7.
  int64_t stride;  // 1 or 2: pixel p reads the inputs from p * stride on.
  const float* x;
  int64_t x_step;  // From input to input.
  int64_t x_row_step;
  int64_t first_input;  // Those before it, and those from `end_input` on, are padding.
  int64_t end_input;
  const SlidingLine* lines;
  int64_t line_count;
  int64_t pixels;
  int64_t y_step;
  int64_t x_ahead;  // To the next line, which is fetched into the cache meanwhile.
  int64_t y_ahead;
  // Where `end_channel` is no whole vector, the last one starts early, and so do its weights.
  // Only a single group may have less than one vector.
  int64_t first_channel;
  int64_t end_channel;
  const float* weights;  // [vector][row][group input][column][lane], at the first column.
  int64_t vector_weights;
  int64_t line_weights;  // Of one row and group input.
  Output output;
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

// A step of an expression. The value of the one before is still in registers.
struct Instruction {
  Operator code;
  uint8_t arguments[3];
  bool continues;  // Its first argument is that value.
  bool is_kept;    // Its own value is read in some other way too.
};

// The expressions that are common enough for loops of their own.
enum class Activation { other, hard_swish, silu, gelu };

// An expression over fp32 matrices. `y` may be one of the operands.
struct Evaluation {
  Activation activation;
  const Instruction* instructions;
  int64_t instruction_count;
  const Source* operands;
  int64_t operand_count;
  int64_t rows;
  int64_t columns;
  Target y;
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
  // The same for up to a vector of columns, where B is [columns][b_stride].
  void (*dot)(const Product& product, int64_t b_stride);
  void (*multiply_point)(const PointProduct& product);
  void (*multiply_line)(const LineProduct& product);  // Null with too few registers.
  const Transforms* transforms;                       // One for each of kForms.
  // `sums` is [rows][columns, rounded up], and `offsets` are those of each row's channel 0 in y.
  void (*finish_panel)(const float* sums, int64_t rows, const int64_t* offsets,
                       int64_t first_channel, int64_t columns, const Output& output);
  void (*pointwise)(const PointwiseBlock& block);
  void (*depthwise)(const WindowRun& run, const DepthwiseFilter& filter, const Output& output);
  // Leaves the bare sums, as [pixels][channels].
  void (*depthwise_sums)(const WindowRun& run, const DepthwiseFilter& filter, DType dtype,
                         float* sums);
  void (*slide)(const SlidingPass& pass);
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
  // Writes one row: the sum of each column, over the divisor.
  void (*column_sums)(const Source& from, int64_t rows, int64_t columns, float divisor,
                      const Target& to);
  void (*widen)(DType dtype, const void* from, float* to, int64_t count);
  void (*widen_rows)(DType dtype, const void* from, int64_t from_stride, int64_t rows,
                     int64_t columns, float* to, int64_t to_stride);
  void (*narrow)(DType dtype, const float* from, void* to, int64_t count);
  // Both matrices are dense, and need room for `rows` and `columns` rounded up to whole vectors.
  void (*transpose)(const float* from, int64_t rows, int64_t columns, float* to);
  void (*interleave_two)(const float* from, int64_t stride, int64_t pixels, float* to);
  void (*interleave_three)(const float* from, int64_t stride, int64_t pixels, float* to);
  void (*transpose_bytes)(const uint8_t* from, int64_t from_stride, int64_t rows, int64_t columns,
                          uint8_t* to, int64_t to_stride);
  void (*evaluate)(const Evaluation& evaluation);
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
