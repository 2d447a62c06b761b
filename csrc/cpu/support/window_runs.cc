#include "cpu/support/window_runs.h"

#include <algorithm>

#include "cpu/support/buffers.h"
#include "cpu/support/lines.h"
#include "cpu/support/tasks.h"

namespace ckconv::cpu {
namespace {

// Taps times channels: some ten microseconds.
constexpr int64_t kTaskWork = 1 << 18;

}  // namespace

void for_each_window_run(const Window& window, const Geometry& geometry, DType dtype,
                         int64_t in_channels, int64_t channels, const void* x,
                         const Placement& placement, const ParallelFor& parallel_for,
                         const std::function<void(const WindowRun&)>& kernel) {
  const Dims &in = geometry.in, &out = geometry.out, &filter = window.filter;
  const int64_t pixels = geometry.batch * volume(out);
  if (pixels == 0) return;
  const Placement input = Placement::dense(in, in_channels);
  // Past the last column whose window ends inside the image.
  const int64_t whole_end = ceil_div(
      in[2] + geometry.pads_begin[2] - (filter[2] - 1) * window.dilations[2], window.strides[2]);

  int64_t task_pixels = ceil_div(kTaskWork, volume(filter) * round_up(channels, kMaxLanes));
  task_pixels = round_up(task_pixels, std::min<int64_t>(out[2], 64));
  run_tasks(parallel_for, ceil_div(pixels, task_pixels), [&](int64_t task) {
    WindowRun run{};
    for (int axis = 0; axis < 3; ++axis) {
      run.input_strides[axis] = input.strides[axis] * window.dilations[axis];
    }
    run.filter_strides[0] = filter[1] * filter[2];
    run.filter_strides[1] = filter[2];
    run.pixel_stride = window.strides[2] * in_channels;
    run.channels = channels;
    run.y_stride = placement.strides[2];

    const int64_t first = task * task_pixels;
    for_each_line(out, first, std::min(first + task_pixels, pixels), [&](const Line& line) {
      const Clipped d = taps_inside(window, geometry, 0, line.d);
      const Clipped h = taps_inside(window, geometry, 1, line.h);
      const int64_t x_start = input.line_start(line.image, d.first_input, h.first_input);
      const int64_t y_start = placement.line_start(line.image, line.d, line.h);
      for (int64_t column = line.begin; column < line.end; column += run.pixels) {
        const Clipped w = taps_inside(window, geometry, 2, column);
        run.x = element(x, dtype, x_start + w.first_input * in_channels);
        run.taps[0] = d.count;
        run.taps[1] = h.count;
        run.taps[2] = w.count;
        run.first_tap = (d.first * filter[1] + h.first) * filter[2] + w.first;
        run.pixels = w.count == filter[2] ? std::min(whole_end, line.end) - column : 1;
        run.y_offset = y_start + column * run.y_stride;
        kernel(run);
      }
    });
  });
}

}  // namespace ckconv::cpu
