#include "cpu/window_runs.h"

#include <algorithm>

#include "cpu/buffers.h"

namespace ckconv::cpu {
namespace {

// Taps times channels: some ten microseconds.
constexpr int64_t kTaskWork = 1 << 18;

// The taps of one window that fall inside the image, along one axis.
struct Clipped {
  int64_t first_tap = 0;
  int64_t taps = 0;
  int64_t first_input = 0;
};

Clipped clip(const Window& window, const Geometry& geometry, int axis, int64_t position) {
  const int64_t origin = position * window.strides[axis] - geometry.pads_begin[axis];
  const int64_t dilation = window.dilations[axis], room = geometry.in[axis] - origin;
  const int64_t first = origin < 0 ? ceil_div(-origin, dilation) : 0;
  const bool fits = (window.filter[axis] - 1) * dilation < room;
  const int64_t end = fits ? window.filter[axis] : ceil_div(room, dilation);
  if (end <= first) return {};
  return {first, end - first, origin + first * dilation};
}

}  // namespace

void for_each_window_run(const Window& window, const Geometry& geometry, DType dtype,
                         int64_t in_channels, int64_t out_channels, const void* x,
                         const ParallelFor& parallel_for,
                         const std::function<void(const WindowRun&)>& kernel) {
  const Dims &in = geometry.in, &out = geometry.out, &filter = window.filter;
  const int64_t pixels = geometry.batch * volume(out);
  if (pixels == 0) return;
  const Dims strides{in[1] * in[2] * in_channels, in[2] * in_channels, in_channels};
  // Past the last column whose window ends inside the image.
  const int64_t whole_end = ceil_div(
      in[2] + geometry.pads_begin[2] - (filter[2] - 1) * window.dilations[2], window.strides[2]);

  int64_t task_pixels = ceil_div(kTaskWork, volume(filter) * round_up(out_channels, kMaxLanes));
  task_pixels = round_up(task_pixels, std::min<int64_t>(out[2], 64));
  parallel_for(ceil_div(pixels, task_pixels), [&](int64_t task) {
    WindowRun run{};
    for (int axis = 0; axis < 3; ++axis) {
      run.input_strides[axis] = strides[axis] * window.dilations[axis];
    }
    run.filter_strides[0] = filter[1] * filter[2];
    run.filter_strides[1] = filter[2];
    run.pixel_stride = window.strides[2] * in_channels;
    run.channels = out_channels;

    const int64_t end = std::min((task + 1) * task_pixels, pixels);
    for (int64_t pixel = task * task_pixels; pixel < end;) {
      const int64_t line = pixel / out[2], plane = line / out[1];
      const Clipped d = clip(window, geometry, 0, plane % out[0]);
      const Clipped h = clip(window, geometry, 1, line % out[1]);
      const int64_t line_start =
          (plane / out[0] * in[0] + d.first_input) * strides[0] + h.first_input * strides[1];
      const int64_t line_end = std::min((line + 1) * out[2], end);
      for (; pixel < line_end; pixel += run.pixels) {
        const int64_t column = pixel - line * out[2];
        const Clipped w = clip(window, geometry, 2, column);
        run.x = element(x, dtype, line_start + w.first_input * strides[2]);
        run.taps[0] = d.taps;
        run.taps[1] = h.taps;
        run.taps[2] = w.taps;
        run.first_tap = (d.first_tap * filter[1] + h.first_tap) * filter[2] + w.first_tap;
        run.pixels = w.taps == filter[2] ? std::min(whole_end - column, line_end - pixel) : 1;
        run.y_offset = pixel * out_channels;
        kernel(run);
      }
    }
  });
}

}  // namespace ckconv::cpu
