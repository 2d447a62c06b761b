// Backward data by stride phase. The pixels of dX that lie a whole number of strides apart meet the
// same taps. For them it is a forward convolution over dY, with stride 1 and those taps reversed.
#pragma once

#include <vector>

#include "core/problem.h"
#include "cpu/conv/operands.h"

namespace ckconv::cpu {

// One phase that has taps. It does not depend on the padding or the image.
class Phase {
 public:
  // There are no more of them than the filter has taps, whatever the strides.
  static std::vector<Phase> all_of(const Window& forward);

  const Window& window() const { return window_; }

  // The tap of the forward filter that one of this window's taps stands for.
  int64_t forward_tap(int64_t tap) const;

  // These take the forward convolution's geometry. A small image may have no pixel in the phase.
  Dims first_pixel(const Geometry& forward) const;
  Geometry geometry(const Geometry& forward) const;
  Placement placement(const Geometry& forward, int64_t channels) const;

 private:
  Phase(const Window& forward, const Dims& tap_steps, const Dims& first_tap);

  Window forward_;
  Window window_;
  Dims tap_steps_;
  Dims last_tap_;
};

}  // namespace ckconv::cpu
