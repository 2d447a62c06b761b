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

// It reads and writes whole vectors, also of fewer than kByteSide rows or columns.
CKCONV_INLINE void transpose_byte_square(const uint8_t* from, int64_t from_stride, int64_t rows,
                                         int64_t columns, uint8_t* to, int64_t to_stride) {
  constexpr int kHalf = kByteSide / 2;
  constexpr std::make_integer_sequence<int, kByteSide> kEachLane;
  Bytes square[kByteSide];
  CKCONV_UNROLL for (int i = 0; i < kByteSide; ++i) {
    __builtin_memcpy(&square[i], from + smaller(i, rows - 1) * from_stride, kByteSide);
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
    if (i < columns) __builtin_memcpy(to + i * to_stride, &square[i], kByteSide);
  }
}

// Between planes that lie `stride` apart, and dense pixels.
template <bool kToPixels>
CKCONV_INLINE void move_each_byte(const uint8_t* __restrict from, int64_t channels, int64_t pixels,
                                  int64_t stride, uint8_t* __restrict to) {
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int64_t channel = 0; channel < channels; ++channel) {
      const int64_t planar = channel * stride + pixel, packed = pixel * channels + channel;
      to[kToPixels ? packed : planar] = from[kToPixels ? planar : packed];
    }
  }
}

// The same, for fewer than kByteSide channels.
template <bool kToPixels>
void move_pixels(const uint8_t* __restrict from, int64_t channels, int64_t pixels, int64_t stride,
                 uint8_t* __restrict to) {
  // With these as constants, the compiler makes shuffles of the loops.
  if (channels == 2) return move_each_byte<kToPixels>(from, 2, pixels, stride, to);
  if (channels == 3) return move_each_byte<kToPixels>(from, 3, pixels, stride, to);
  if (channels == 4) return move_each_byte<kToPixels>(from, 4, pixels, stride, to);
  // A pixel's vector reaches into those after it, so the last ones go byte by byte.
  for (; (pixels - kByteSide + 1) * channels >= kByteSide; pixels -= kByteSide) {
    if constexpr (kToPixels) {
      transpose_byte_square(from, stride, channels, kByteSide, to, channels);
    } else {
      transpose_byte_square(from, channels, kByteSide, channels, to, stride);
    }
    from += kByteSide * (kToPixels ? 1 : channels);
    to += kByteSide * (kToPixels ? channels : 1);
  }
  move_each_byte<kToPixels>(from, channels, pixels, stride, to);
}

void transpose_bytes(const uint8_t* from, int64_t from_stride, int64_t rows, int64_t columns,
                     uint8_t* to, int64_t to_stride) {
  if (rows < kByteSide && to_stride == rows) {
    return move_pixels<true>(from, rows, columns, from_stride, to);
  }
  if (columns < kByteSide && from_stride == columns) {
    return move_pixels<false>(from, columns, rows, to_stride, to);
  }
  if (rows < kByteSide || columns < kByteSide) {
    for (int64_t row = 0; row < rows; ++row) {
      move_each_byte<false>(from + row * from_stride, columns, 1, to_stride, to + row);
    }
    return;
  }
  // A ragged square starts early. A band of squares fills whole cache lines of `to`.
  constexpr int64_t kBand = 4 * kByteSide;
  for (int64_t band = 0; band < rows; band += kBand) {
    for (int64_t left = 0; left < columns; left += kByteSide) {
      for (int64_t top = band; top < smaller(band + kBand, rows); top += kByteSide) {
        const int64_t row = smaller(top, rows - kByteSide);
        const int64_t column = smaller(left, columns - kByteSide);
        transpose_byte_square(from + row * from_stride + column, from_stride, kByteSide, kByteSide,
                              to + column * to_stride + row, to_stride);
      }
    }
  }
}

}  // namespace
}  // namespace ckconv::cpu
