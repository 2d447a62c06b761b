#include "cpu/conv/strided_depthwise.h"

#include <numeric>

#include "cpu/conv/depthwise.h"
#include "cpu/conv/pixel_sum.h"
#include "cpu/support/buffers.h"
#include "cpu/support/lines.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {
namespace {

// The most pixels of one part, and so of one run along a line.
constexpr int64_t kStretch = 256;

float dot(const float* a, const float* b, int64_t count) {
  // Separate sums, which the compiler may keep in vectors.
  std::array<float, 8> sums{};
  int64_t done = 0;
  for (; done + std::ssize(sums) <= count; done += sums.size()) {
    for (size_t lane = 0; lane < sums.size(); ++lane) sums[lane] += a[done + lane] * b[done + lane];
  }
  return std::inner_product(a + done, a + count, b + done, std::reduce(sums.begin(), sums.end()));
}

// Summed as [taps][channels].
class StridedGradient {
 public:
  StridedGradient(const ConvProblem& problem, const Geometry& geometry, const StridedImages& dy,
                  const StridedImages& x)
      : path_(chosen_path()),
        problem_(problem),
        geometry_(geometry),
        dy_(dy),
        x_(x),
        multiplier_(problem.out_channels / problem.groups),
        sources_(source_channels(problem)) {}

  PixelSum sum() const {
    const int64_t taps = volume(problem_.window.filter), channels = problem_.out_channels;
    const int64_t box_columns = channels_are_adjacent() ? ceil_div(1 << 15, taps) : kMaxLanes;
    return {.rows = taps,
            .columns = channels,
            .pixels = geometry_.batch * volume(geometry_.out),
            .box_rows = taps,
            .box_columns = round_up(even_piece(channels, box_columns), kMaxLanes),
            .stretch = kStretch,
            .scratch_size = 2 * kStretch,
            .stored_transposed = true,
            .add = [this](const SumPart& part) {
              for_each_line(geometry_.out, part.first_pixel, part.end_pixel,
                            [&](const Line& line) { add(part, line); });
            }};
  }

 private:
  bool channels_are_adjacent() const {
    return x_.group == 1 && dy_.group == multiplier_ && (multiplier_ == 1 || dy_.channel == 1);
  }

  const void* at(const StridedImages& images, int64_t image, const Dims& pixel) const {
    const int64_t offset =
        std::inner_product(pixel.begin(), pixel.end(), images.pixel.begin(), image * images.image);
    return element(images.first, problem_.dtype, offset);
  }

  void add(const SumPart& part, const Line& line) const {
    const Window& window = problem_.window;
    const Clipped d = taps_inside(window, geometry_, 0, line.d);
    const Clipped h = taps_inside(window, geometry_, 1, line.h);
    TapProducts taps{};
    taps.dtype = problem_.dtype;
    taps.x_stride = window.strides[2] * x_.pixel[2];
    taps.tap_stride = window.dilations[1] * x_.pixel[1];
    taps.dy_stride = dy_.pixel[2];
    taps.taps = h.count;
    taps.first_channel = part.column;
    taps.channels = part.columns;
    taps.sources = sources_.empty() ? nullptr : sources_.data();
    taps.sums_stride = window.filter[2] * part.stride;
    for (int64_t plane = 0; plane < d.count; ++plane) {
      const int64_t first_tap = ((d.first + plane) * window.filter[1] + h.first) * window.filter[2];
      for (int64_t tap = 0; tap < window.filter[2]; ++tap) {
        const Clipped w = pixels_inside(window, geometry_, line, tap);
        taps.x = at(x_, line.image,
                    {d.first_input + plane * window.dilations[0], h.first_input, w.first_input});
        taps.dy = at(dy_, line.image, {line.d, line.h, line.begin + w.first});
        taps.pixels = w.count;
        taps.sums = part.sums + (first_tap + tap) * part.stride;
        channels_are_adjacent() ? path_.add_tap_products(taps) : add_by_channel(taps, part.scratch);
      }
    }
  }

  // What `add_tap_products` does, with the pixels on the lanes.
  void add_by_channel(const TapProducts& taps, float* scratch) const {
    const auto read = [&](const void* base, int64_t offset, int64_t stride, float* to) {
      const void* from = element(base, taps.dtype, offset);
      if (stride == 1) return path_.widen(taps.dtype, from, to, taps.pixels);
      path_.widen_rows(taps.dtype, from, stride, taps.pixels, 1, to, 1);
    };
    float *gradients = scratch, *values = scratch + kStretch;
    for (int64_t column = 0; column < taps.channels; ++column) {
      const int64_t channel = taps.first_channel + column, group = channel / multiplier_;
      read(taps.dy, group * dy_.group + channel % multiplier_ * dy_.channel, taps.dy_stride,
           gradients);
      for (int64_t tap = 0; tap < taps.taps; ++tap) {
        read(taps.x, group * x_.group + tap * taps.tap_stride, taps.x_stride, values);
        taps.sums[tap * taps.sums_stride + column] += dot(gradients, values, taps.pixels);
      }
    }
  }

  const VectorPath& path_;
  const ConvProblem& problem_;
  const Geometry& geometry_;
  StridedImages dy_;
  StridedImages x_;
  int64_t multiplier_;
  std::vector<int32_t> sources_;
};

}  // namespace

void strided_depthwise_gradient(const ConvProblem& problem, const Geometry& geometry,
                                const StridedImages& dy, const StridedImages& x, void* dw,
                                const ParallelFor& parallel_for) {
  sum_over_pixels(StridedGradient(problem, geometry, dy, x).sum(), problem.dtype, dw, parallel_for);
}

}  // namespace ckconv::cpu
