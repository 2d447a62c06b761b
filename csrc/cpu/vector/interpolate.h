// Linear resizing, with the channels on the lanes.
#pragma once

#include "cpu/support/vector_path.h"
#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

// The argument is a copy, which the compiler knows that no store can change.
template <class T, int Lines = 4>
__attribute__((flatten)) void interpolate_lines(const Interpolation line) {
  if constexpr (Lines > 1) {
    if (line.lines < Lines) return interpolate_lines<T, Lines / 2>(line);
  }
  const T* x = static_cast<const T*>(line.x);
  T* y = static_cast<T*>(line.y);
  for (int64_t pixel = 0; pixel < line.pixels; ++pixel, y += line.channels) {
    const Neighbours pair = line.columns[pixel];
    for_each_vector(line.channels, [&](int64_t channel, auto lanes) {
      Vec sum{};
      CKCONV_UNROLL for (int i = 0; i < Lines; ++i) {
        const T* input = x + line.offsets[i] + channel;
        const Vec blend = multiply_add(load(input + pair.above, lanes), splat(pair.weight),
                                       load(input + pair.below, lanes) * (1 - pair.weight));
        sum = multiply_add(blend, splat(line.weights[i]), sum);
      }
      store(y + channel, sum, lanes);
    });
  }
}

void interpolate(const Interpolation& line) {
  with_type(line.dtype, [&]<class T>(T) { interpolate_lines<T>(line); });
}

}  // namespace
}  // namespace ckconv::cpu
