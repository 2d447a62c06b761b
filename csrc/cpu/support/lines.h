// Walking an image line by line, and the parts of a window that miss the padding.
#pragma once

#include <algorithm>

#include "core/problem.h"

namespace ckconv::cpu {

// Neighbouring pixels on the last axis.
struct Line {
  int64_t image;
  int64_t d;
  int64_t h;
  int64_t begin;
  int64_t end;
  int64_t start;  // The number of the line's pixel 0, counted across the batch.
};

// Calls `visit` on the lines that hold the pixels from `first` up to `end`.
template <class Visit>
void for_each_line(const Dims& sizes, int64_t first, int64_t end, Visit visit) {
  const int64_t index = first / sizes[2], plane = index / sizes[1];
  Line line{plane / sizes[0], plane % sizes[0], index % sizes[1], 0, 0, index * sizes[2]};
  for (; first < end; first = line.start += sizes[2]) {
    line.begin = first - line.start;
    line.end = std::min(sizes[2], end - line.start);
    visit(line);
    if (++line.h < sizes[1]) continue;
    line.h = 0;
    if (++line.d < sizes[0]) continue;
    line.d = 0;
    ++line.image;
  }
}

// The terms of origin + i * step, for i below `count`, that lie inside an axis of `size` elements.
struct Clipped {
  int64_t first = 0;
  int64_t count = 0;
  int64_t first_input = 0;
};

inline Clipped clip(int64_t origin, int64_t step, int64_t count, int64_t size) {
  const int64_t first = origin < 0 ? ceil_div(-origin, step) : 0, room = size - origin;
  const int64_t end = (count - 1) * step < room ? count : ceil_div(room, step);
  if (end <= first) return {};
  return {first, end - first, origin + first * step};
}

// The taps of the window at one output position that fall inside the image.
inline Clipped taps_inside(const Window& window, const Geometry& geometry, int axis,
                           int64_t position) {
  return clip(position * window.strides[axis] - geometry.pads_begin[axis], window.dilations[axis],
              window.filter[axis], geometry.in[axis]);
}

// The pixels of an output line, counted from its `begin`, at which one tap falls inside the image.
inline Clipped pixels_inside(const Window& window, const Geometry& geometry, const Line& line,
                             int64_t tap) {
  return clip(line.begin * window.strides[2] + tap * window.dilations[2] - geometry.pads_begin[2],
              window.strides[2], line.end - line.begin, geometry.in[2]);
}

}  // namespace ckconv::cpu
