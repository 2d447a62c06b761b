// Casts from and to uint8 and bool, and transposes of bytes. The compiler vectorizes plain loops.
#pragma once

#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

void widen_bytes(const void* from, float* __restrict to, int64_t count) {
  for (int64_t i = 0; i < count; ++i) to[i] = static_cast<const uint8_t*>(from)[i];
}

// The low bits of the whole part. NaN, and what no int32 holds, gives 0.
CKCONV_INLINE uint8_t low_byte(float value) {
  constexpr uint32_t kTwoToThe31 = 0x4f000000;
  const auto bits = __builtin_bit_cast(uint32_t, value);
  const uint32_t kept = bits & -uint32_t((bits & 0x7fffffff) < kTwoToThe31);
  return uint8_t(int32_t(__builtin_bit_cast(float, kept)));
}

void narrow_to_bytes(DType dtype, const float* __restrict from, void* to, int64_t count) {
  auto* bytes = static_cast<uint8_t*>(to);
  if (dtype == DType::boolean) {
    for (int64_t i = 0; i < count; ++i) bytes[i] = from[i] != 0;
  } else {
    for (int64_t i = 0; i < count; ++i) bytes[i] = low_byte(from[i]);
  }
}

constexpr int kByteSide = 16;
using Bytes = uint8_t __attribute__((vector_size(kByteSide)));

template <int First, int... Lane>
CKCONV_INLINE Bytes zip_bytes(Bytes a, Bytes b, std::integer_sequence<int, Lane...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * kByteSide)...);
#else
  return __builtin_shuffle(a, b, Bytes{(First + Lane / 2 + Lane % 2 * kByteSide)...});
#endif
}

CKCONV_INLINE void transpose_byte_square(const uint8_t* from, int64_t from_stride, uint8_t* to,
                                         int64_t to_stride) {
  constexpr int kHalf = kByteSide / 2;
  constexpr std::make_integer_sequence<int, kByteSide> kEachLane;
  Bytes square[kByteSide];
  CKCONV_UNROLL for (int i = 0; i < kByteSide; ++i) {
    __builtin_memcpy(&square[i], from + i * from_stride, kByteSide);
  }
  CKCONV_UNROLL for (int round = 0; round < 4; ++round) {
    Bytes zipped[kByteSide];
    CKCONV_UNROLL for (int i = 0; i < kHalf; ++i) {
      zipped[2 * i] = zip_bytes<0>(square[i], square[i + kHalf], kEachLane);
      zipped[2 * i + 1] = zip_bytes<kHalf>(square[i], square[i + kHalf], kEachLane);
    }
    CKCONV_UNROLL for (int i = 0; i < kByteSide; ++i) square[i] = zipped[i];
  }
  CKCONV_UNROLL for (int i = 0; i < kByteSide; ++i) {
    __builtin_memcpy(to + i * to_stride, &square[i], kByteSide);
  }
}

// Between planes that lie `stride` apart, and pixels of 2 to kChannels. False for any others.
template <bool kToPixels, int kChannels = 4>
bool move_pixels(const uint8_t* __restrict from, int64_t channels, int64_t pixels, int64_t stride,
                 uint8_t* __restrict to) {
  if constexpr (kChannels > 2) {
    if (channels < kChannels) {
      return move_pixels<kToPixels, kChannels - 1>(from, channels, pixels, stride, to);
    }
  }
  if (channels != kChannels) return false;
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    CKCONV_UNROLL for (int channel = 0; channel < kChannels; ++channel) {
      const int64_t planar = channel * stride + pixel, packed = pixel * kChannels + channel;
      to[kToPixels ? packed : planar] = from[kToPixels ? planar : packed];
    }
  }
  return true;
}

bool transpose_bytes(const uint8_t* from, int64_t from_stride, int64_t rows, int64_t columns,
                     uint8_t* to, int64_t to_stride) {
  if (rows < kByteSide || columns < kByteSide) {
    return (to_stride == rows && move_pixels<true>(from, rows, columns, from_stride, to)) ||
           (from_stride == columns && move_pixels<false>(from, columns, rows, to_stride, to));
  }
  // A ragged square starts early. A band of squares fills whole cache lines of `to`.
  constexpr int64_t kBand = 4 * kByteSide;
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t left = 0; left < columns; left += kByteSide) {
      for (int64_t top = band; top < smaller(band + kBand, rows); top += kByteSide) {
        const int64_t row = smaller(top, rows - kByteSide);
        const int64_t column = smaller(left, columns - kByteSide);
        transpose_byte_square(from + row * from_stride + column, from_stride,
                              to + column * to_stride + row, to_stride);
      }
    }
  }
  return true;
}

}  // namespace
}  // namespace ckconv::cpu
