// What happens to a convolution's sums on their way to memory.
#pragma once

#include "cpu/support/vector_path.h"
#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

// A local copy of an Output, which the compiler knows that no store can change.
template <class T>
class Finisher {
 public:
  CKCONV_INLINE explicit Finisher(const Output& output)
      : y_(static_cast<T*>(output.y)),
        residual_(static_cast<const T*>(output.residual)),
        bias_(output.bias),
        low_(splat(output.clamp_min)),
        high_(splat(output.clamp_max)) {}

  template <class Lanes>
  CKCONV_INLINE void operator()(Vec sum, int64_t row_offset, int64_t channel, Lanes lanes) const {
    if (bias_) sum += load(bias_ + channel, lanes);
    if (residual_) sum += load(residual_ + row_offset + channel, lanes);
    // Both comparisons are false for NaN, which therefore stays.
    sum = low_ > sum ? low_ : sum;
    sum = high_ < sum ? high_ : sum;
    store(y_ + row_offset + channel, sum, lanes);
  }

 private:
  T* y_;
  const T* residual_;
  const float* bias_;
  Vec low_;
  Vec high_;
};

void finish_pixels(const float* sums, int64_t pixels, int64_t channels, const Output& output,
                   int64_t offset, int64_t stride) {
  with_type(output.dtype, [&]<class T>(T) {
    const Finisher<T> finish(output);
    for (int64_t pixel = 0; pixel < pixels; ++pixel) {
      for_each_vector(channels, [&](int64_t channel, auto lanes) {
        finish(load(sums + pixel * channels + channel, lanes), offset + pixel * stride, channel,
               lanes);
      });
    }
  });
}

void finish_zeros(const Output& output, int64_t offset, int64_t channels) {
  with_type(output.dtype, [&]<class T>(T) {
    const Finisher<T> finish(output);
    for_each_vector(channels,
                    [&](int64_t channel, auto lanes) { finish(Vec{}, offset, channel, lanes); });
  });
}

}  // namespace
}  // namespace ckconv::cpu
