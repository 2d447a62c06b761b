// The gradients that sum over the batch: of dense weights, of depthwise ones, and of the bias.
#include <algorithm>
#include <vector>

#include "cpu/conv/depthwise.h"
#include "cpu/conv/operands.h"
#include "cpu/conv/pixel_sum.h"
#include "cpu/kernels.h"
#include "cpu/support/buffers.h"
#include "cpu/support/lines.h"
#include "cpu/support/vector_path.h"
#include "cpu/winograd/gradient.h"

namespace ckconv::cpu {
namespace {

struct Operands {
  const VectorPath& path;
  const ConvProblem& problem;
  const Geometry& geometry;
  const void* dy;
  const void* x;

  int64_t pixels() const { return geometry.batch * volume(geometry.out); }

  const void* dy_at(int64_t pixel, int64_t channel) const {
    return element(dy, problem.dtype, pixel * problem.out_channels + channel);
  }

  const void* x_at(int64_t image, int64_t d, int64_t h, int64_t w, int64_t channel) const {
    const Dims& in = geometry.in;
    const int64_t pixel = ((image * in[0] + d) * in[1] + h) * in[2] + w;
    return element(x, problem.dtype, pixel * problem.in_channels + channel);
  }
};

// dW is [filters][taps x channels]: dY transposed, times the inputs under each pixel's window.
class DenseGradient : Operands {
 public:
  explicit DenseGradient(const Operands& operands) : Operands(operands) {}

  PixelSum sum() const {
    const int64_t rows = problem.out_channels, columns = problem.filter_size();
    return {.rows = rows,
            .columns = columns,
            .pixels = pixels(),
            .box_rows = even_piece(rows, kBoxRows),
            .box_columns = round_up(even_piece(columns, kBoxColumns), path.panel_width),
            .stretch = 32 * kBlockPixels,
            .scratch_size = kBlockPixels * (kDyStride + path.panel_width),
            .stored_transposed = false,
            .add = [this](const SumPart& part) { add(part); }};
  }

 private:
  static constexpr int64_t kBoxRows = 256, kBoxColumns = 384;
  // A panel of this many pixels stays in the first-level cache.
  static constexpr int64_t kBlockPixels = 112;
  // With a power of two, all pixels would compete for a few sets of that cache.
  static constexpr int64_t kDyStride = kBoxRows + kMaxLanes;

  void add(const SumPart& part) const {
    const int64_t filters = problem.out_channels / problem.groups;
    float *dy_block = part.scratch, *panel = dy_block + kBlockPixels * kDyStride;
    const int64_t block = even_piece(part.end_pixel - part.first_pixel, kBlockPixels);
    OuterProduct product{};
    product.a_stride = kDyStride;
    product.b = panel;
    product.sums_stride = part.stride;
    for (int64_t pixel = part.first_pixel; pixel < part.end_pixel; pixel += block) {
      product.pixels = std::min(block, part.end_pixel - pixel);
      path.widen_rows(problem.dtype, dy_at(pixel, part.row), problem.out_channels, product.pixels,
                      part.rows, dy_block, kDyStride);
      for (int64_t row = 0; row < part.rows; row += product.rows) {
        const int64_t group = (part.row + row) / filters;
        product.a = dy_block + row;
        product.rows = std::min((group + 1) * filters - part.row, part.rows) - row;
        for (int64_t column = 0; column < part.columns; column += path.panel_width) {
          product.columns = std::min(path.panel_width, part.columns - column);
          product.sums = part.sums + row * part.stride + column;
          fill_panel(pixel, product.pixels, group, part.column + column, product.columns, panel);
          path.add_outer_products(product);
        }
      }
    }
  }

  // Copies some columns of the windows of some pixels, as `OuterProduct::b` wants them.
  void fill_panel(int64_t pixel, int64_t count, int64_t group, int64_t column, int64_t columns,
                  float* panel) const {
    const Window& window = problem.window;
    const int64_t channels = problem.in_channels / problem.groups;
    const int64_t width = round_up(columns, path.lanes);
    std::fill_n(panel, count * width, 0.0f);
    for (int64_t done = 0, length = 0; done < columns; done += length) {
      const Dims tap = position_in(window.filter, (column + done) / channels);
      const int64_t channel = (column + done) % channels;
      const auto input_of = [&](int axis, int64_t position) {
        return position * window.strides[axis] + tap[axis] * window.dilations[axis] -
               geometry.pads_begin[axis];
      };
      length = std::min(channels - channel, columns - done);
      for_each_line(geometry.out, pixel, pixel + count, [&](const Line& line) {
        const int64_t d = input_of(0, line.d), h = input_of(1, line.h);
        if (d < 0 || d >= geometry.in[0] || h < 0 || h >= geometry.in[1]) return;
        const Clipped w = pixels_inside(window, geometry, line, tap[2]);
        const int64_t row = line.start + line.begin + w.first - pixel;
        path.widen_rows(problem.dtype,
                        x_at(line.image, d, h, w.first_input, group * channels + channel),
                        window.strides[2] * problem.in_channels, w.count, length,
                        panel + row * width + done, width);
      });
    }
  }
};

// Summed as [taps][channels], so that the channels lie on the lanes as they do in X and dY.
class DepthwiseGradient : Operands {
 public:
  explicit DepthwiseGradient(const Operands& operands)
      : Operands(operands), sources_(source_channels(problem)) {}

  PixelSum sum() const {
    const int64_t taps = volume(problem.window.filter), channels = problem.out_channels;
    return {.rows = taps,
            .columns = channels,
            .pixels = pixels(),
            .box_rows = taps,
            .box_columns = round_up(even_piece(channels, ceil_div(kBoxSize, taps)), kMaxLanes),
            .stretch = 256,
            .scratch_size = 0,
            .stored_transposed = true,
            .add = [this](const SumPart& part) { add(part); }};
  }

 private:
  static constexpr int64_t kBoxSize = 1 << 15;

  void add(const SumPart& part) const {
    const Window& window = problem.window;
    const Dims& filter = window.filter;
    TapProducts taps{};
    taps.dtype = problem.dtype;
    taps.x_stride = window.strides[2] * problem.in_channels;
    taps.tap_stride = window.dilations[1] * geometry.in[2] * problem.in_channels;
    taps.dy_stride = problem.out_channels;
    taps.first_channel = part.column;
    taps.channels = part.columns;
    taps.sources = sources_.empty() ? nullptr : sources_.data();
    taps.sums_stride = filter[2] * part.stride;
    for_each_line(geometry.out, part.first_pixel, part.end_pixel, [&](const Line& line) {
      const Clipped d = taps_inside(window, geometry, 0, line.d);
      const Clipped h = taps_inside(window, geometry, 1, line.h);
      taps.taps = h.count;
      for (int64_t plane = 0; plane < d.count; ++plane) {
        const int64_t first_tap = ((d.first + plane) * filter[1] + h.first) * filter[2];
        for (int64_t tap = 0; tap < filter[2]; ++tap) {
          const Clipped w = pixels_inside(window, geometry, line, tap);
          taps.x = x_at(line.image, d.first_input + plane * window.dilations[0], h.first_input,
                        w.first_input, 0);
          taps.dy = dy_at(line.start + line.begin + w.first, 0);
          taps.pixels = w.count;
          taps.sums = part.sums + (first_tap + tap) * part.stride;
          path.add_tap_products(taps);
        }
      }
    });
  }

  std::vector<int32_t> sources_;
};

}  // namespace

void weight_gradient(const ConvProblem& problem, const Geometry& geometry, const void* dy,
                     const void* x, void* dw, const ParallelFor& parallel_for) {
  const Operands operands{chosen_path(), problem, geometry, dy, x};
  if (is_depthwise(problem)) {
    sum_over_pixels(DepthwiseGradient(operands).sum(), problem.dtype, dw, parallel_for);
  } else if (!try_winograd_gradient(problem, geometry, dy, x, dw, parallel_for)) {
    sum_over_pixels(DenseGradient(operands).sum(), problem.dtype, dw, parallel_for);
  }
}

void bias_gradient(DType dtype, int64_t pixels, int64_t channels, const void* dy, void* db,
                   const ParallelFor& parallel_for) {
  constexpr int64_t kBoxColumns = 1024;
  const VectorPath& path = chosen_path();
  const auto add = [&](const SumPart& part) {
    path.add_rows(dtype, element(dy, dtype, part.first_pixel * channels + part.column), channels,
                  part.end_pixel - part.first_pixel, part.columns, part.sums);
  };
  sum_over_pixels({.rows = 1,
                   .columns = channels,
                   .pixels = pixels,
                   .box_rows = 1,
                   .box_columns = round_up(even_piece(channels, kBoxColumns), kMaxLanes),
                   .stretch = 1024,
                   .scratch_size = 0,
                   .stored_transposed = false,
                   .add = add},
                  dtype, db, parallel_for);
}

}  // namespace ckconv::cpu
