// An epilogue for the same channels of several pixels. They share the decoding of its program, and
// the operands that have a float for each channel.
#pragma once

#include "primitives/epilogue.h"

namespace ckconv::primitives {

// As Epilogue::store, for the first `count` of kPixels that lie `stride` apart.
template <int kWidth, int kPixels, typename Sum>
__device__ void store_strip(const auto& epilogue, Lanes<kPixels * kWidth, Sum> sums, int channel,
                            int64_t offset, uint32_t stride, int count) {
  using Strip = Lanes<kPixels * kWidth>;
  const auto of_pixels = [](const auto& load) {
    Strip strip;
#pragma unroll
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      const Lanes<kWidth> lanes = load(pixel);
#pragma unroll
      for (int i = 0; i < kWidth; ++i) strip.at[pixel * kWidth + i] = lanes.at[i];
    }
    return strip;
  };
  const auto for_channels = [&](const void* data) {
    const Lanes<kWidth> lanes = load_fp32<kWidth>(data, channel);
    return of_pixels([&](int) { return lanes; });
  };
  const auto offset_of = [&](uint32_t pixel) { return offset + int64_t{pixel} * stride; };
  const auto like_result = [&](const auto& operand) {
    Strip strip;
    operand.with_known_type([&](const auto& x) {
      strip = of_pixels([&](int pixel) {
        return x.template load_any<kWidth>(offset_of(lesser(pixel, count - 1)));
      });
    });
    return strip;
  };

  const Strip values = epilogue.applied_to(sums, for_channels, like_result);
  epilogue.result.with_known_type([&](const auto& result) {
#pragma unroll
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      Lanes<kWidth> lanes;
#pragma unroll
      for (int i = 0; i < kWidth; ++i) lanes.at[i] = values.at[pixel * kWidth + i];
      if (pixel < count) result.store_any(offset_of(pixel), lanes);
    }
  });
}

}  // namespace ckconv::primitives
