// What each op computes, apart from any device. The C++ side's geometry is worked out here alone.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "core/dtype.h"
#include "core/expression.h"

namespace ckconv {

// Depth, height, width. A problem of lower rank fills the trailing axes.
using Dims = std::array<int64_t, 3>;

constexpr int64_t volume(const Dims& dims) { return dims[0] * dims[1] * dims[2]; }

// Where the element with this index lies in a box.
constexpr Dims position_in(const Dims& box, int64_t index) {
  return {index / box[2] / box[1], index / box[2] % box[1], index % box[2]};
}

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

enum class AutoPad { none, same_upper, same_lower };

// What becomes of a window that is longer than the padded image. ONNX Runtime's pools count
// (padded - span) / stride + 1 windows, which may be none, and round the quotient towards zero
// unless they are in ceil_mode.
enum class Overhang { refused, rounded_down, rounded_to_zero };

// The sizes of one run. In every direction they are the forward convolution's, so `in` is the
// result of a transposed one.
struct Geometry {
  int64_t batch = 0;
  Dims in{1, 1, 1};
  Dims out{1, 1, 1};
  Dims pads_begin{0, 0, 0};

  bool operator==(const Geometry&) const = default;
};

// How a transposed convolution sizes its result.
struct Transposition {
  Dims output_padding{0, 0, 0};
  Dims output_shape{1, 1, 1};  // Counts only under an `auto_pad`.
};

// A sliding window. Rank 0 is a matrix product.
struct Window {
  int rank = 0;
  Dims filter{1, 1, 1};
  Dims strides{1, 1, 1};
  Dims dilations{1, 1, 1};
  Dims pads_begin{0, 0, 0};
  Dims pads_end{0, 0, 0};
  AutoPad auto_pad = AutoPad::none;

  // How many input elements the dilated filter reaches across.
  int64_t span(size_t axis) const { return (filter[axis] - 1) * dilations[axis] + 1; }

  // Throws std::invalid_argument if the padded image is too small for the window.
  Geometry over(int64_t batch, const Dims& image, Overhang = Overhang::refused) const;

  // For a transposed convolution of `image`. Throws std::invalid_argument if the pads leave
  // nothing.
  Geometry transposed_over(int64_t batch, const Dims& image, const Transposition&) const;
};

// One fp32 value for each channel of the result, a tensor of the result's shape, or one fp32 value.
enum class OperandKind { channel, full, scalar };

// y = expression(clamp(accumulator + bias + residual), operands...), in fp32 and rounded once. NaN
// stays NaN.
struct Epilogue {
  bool residual = false;
  float clamp_min = -std::numeric_limits<float>::infinity();
  float clamp_max = std::numeric_limits<float>::infinity();
  Expression expression{};
  std::vector<OperandKind> operands{};
};

// The channels and the window are the forward convolution's, in every direction.
struct ConvProblem {
  DType dtype = DType::f32;
  int64_t in_channels = 0;  // Totals over all groups.
  int64_t out_channels = 0;
  int64_t groups = 1;
  Window window;
  Epilogue epilogue;

  // The weights of one output channel.
  int64_t filter_size() const { return volume(window.filter) * (in_channels / groups); }
};

enum class PoolKind { max, average, average_with_pads };

struct PoolProblem {
  DType dtype = DType::f32;
  int64_t channels = 0;
  PoolKind kind = PoolKind::max;
  Window window;
};

// Moves the channel axis to the other end, and casts.
struct LayoutProblem {
  DType in_dtype = DType::f32;
  DType dtype = DType::f32;
  int64_t channels = 0;
  bool to_channels_last = true;
};

}  // namespace ckconv
