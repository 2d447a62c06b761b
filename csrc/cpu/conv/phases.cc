#include "cpu/conv/phases.h"

#include <algorithm>
#include <numeric>

namespace ckconv::cpu {

std::vector<Phase> Phase::all_of(const Window& forward) {
  Dims tap_steps, counts;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t stride = forward.strides[axis];
    tap_steps[axis] = stride / std::gcd(stride, forward.dilations[axis]);
    counts[axis] = std::min(tap_steps[axis], forward.filter[axis]);
  }
  std::vector<Phase> phases;
  for (int64_t index = 0; index < volume(counts); ++index) {
    phases.push_back(Phase(forward, tap_steps, position_in(counts, index)));
  }
  return phases;
}

Phase::Phase(const Window& forward, const Dims& tap_steps, const Dims& first_tap)
    : forward_(forward), window_{.rank = forward.rank}, tap_steps_(tap_steps) {
  for (int axis = 0; axis < 3; ++axis) {
    window_.filter[axis] = ceil_div(forward.filter[axis] - first_tap[axis], tap_steps[axis]);
    window_.dilations[axis] = tap_steps[axis] * forward.dilations[axis] / forward.strides[axis];
    last_tap_[axis] = first_tap[axis] + (window_.filter[axis] - 1) * tap_steps[axis];
  }
}

int64_t Phase::forward_tap(int64_t tap) const {
  const Dims position = position_in(window_.filter, tap);
  int64_t index = 0;
  for (int axis = 0; axis < 3; ++axis) {
    index = index * forward_.filter[axis] + last_tap_[axis] - position[axis] * tap_steps_[axis];
  }
  return index;
}

Dims Phase::first_pixel(const Geometry& forward) const {
  Dims first;
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t reached = last_tap_[axis] * forward_.dilations[axis] - forward.pads_begin[axis];
    const int64_t stride = forward_.strides[axis];
    first[axis] = (reached % stride + stride) % stride;
  }
  return first;
}

Geometry Phase::geometry(const Geometry& forward) const {
  const Dims first = first_pixel(forward);
  Geometry geometry{.batch = forward.batch, .in = forward.out};
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t reached = last_tap_[axis] * forward_.dilations[axis] - forward.pads_begin[axis];
    geometry.out[axis] = ceil_div(forward.in[axis] - first[axis], forward_.strides[axis]);
    // Negative where the forward padding swallows the first pixels of dY.
    geometry.pads_begin[axis] = (reached - first[axis]) / forward_.strides[axis];
  }
  return geometry;
}

Placement Phase::placement(const Geometry& forward, int64_t channels) const {
  const Dims first = first_pixel(forward);
  Placement placement = Placement::dense(forward.in, channels);
  for (int axis = 0; axis < 3; ++axis) {
    placement.origin += first[axis] * placement.strides[axis];
    // A stride past the image is never taken, and could overflow.
    placement.strides[axis] *= std::min(forward_.strides[axis], forward.in[axis]);
  }
  return placement;
}

}  // namespace ckconv::cpu
