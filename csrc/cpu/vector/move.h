// Casts and transposes.
#pragma once

#include "cpu/vector/bytes.h"
#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

template <class From, class To>
CKCONV_INLINE void cast(const From* from, To* to, int64_t count) {
  for_each_vector(count,
                  [&](int64_t i, auto lanes) { store(to + i, load(from + i, lanes), lanes); });
}

void widen(DType dtype, const void* from, float* to, int64_t count) {
  if (size_of(dtype) == 1) return widen_bytes(from, to, count);
  with_type(dtype, [&]<class T>(T) { cast(static_cast<const T*>(from), to, count); });
}

void widen_rows(DType dtype, const void* from, int64_t from_stride, int64_t rows, int64_t columns,
                float* to, int64_t to_stride) {
  with_type(dtype, [&]<class T>(T) {
    for (int64_t row = 0; row < rows; ++row) {
      cast(static_cast<const T*>(from) + row * from_stride, to + row * to_stride, columns);
    }
  });
}

void narrow(DType dtype, const float* from, void* to, int64_t count) {
  if (size_of(dtype) == 1) return narrow_to_bytes(dtype, from, to, count);
  with_type(dtype, [&]<class T>(T) { cast(from, static_cast<T*>(to), count); });
}

// Zipping the two halves of a square log2(lanes) times transposes it.
template <int Done = 1>
CKCONV_INLINE void transpose_square(Vec (&square)[kLanes]) {
  constexpr int kHalf = kLanes / 2;
  constexpr std::make_integer_sequence<int, kLanes> kEachLane;
  Vec zipped[kLanes];
  CKCONV_UNROLL for (int i = 0; i < kHalf; ++i) {
    zipped[2 * i] = zip<0>(square[i], square[i + kHalf], kEachLane);
    zipped[2 * i + 1] = zip<kHalf>(square[i], square[i + kHalf], kEachLane);
  }
  CKCONV_UNROLL for (int i = 0; i < kLanes; ++i) square[i] = zipped[i];
  if constexpr (Done < kHalf) transpose_square<2 * Done>(square);
}

// Lane i is the sum of the lanes of square[i]. It overwrites the square.
template <int Count = kLanes / 2>
CKCONV_INLINE Vec sum_of_each(Vec* square) {
  constexpr std::make_integer_sequence<int, kLanes> kEachLane;
  CKCONV_UNROLL for (int i = 0; i < Count; ++i) {
    const Vec first = square[i], second = square[i + Count];
    square[i] = zip<0>(first, second, kEachLane) + zip<kLanes / 2>(first, second, kEachLane);
  }
  if constexpr (Count > 1) return sum_of_each<Count / 2>(square);
  return square[0];
}

// Shuffles two rows into one, as a channel shuffle of two groups does.
void interleave_two(const float* from, int64_t stride, int64_t pixels, float* to) {
  constexpr std::make_integer_sequence<int, kLanes> kEachLane;
  int64_t pixel = 0;
  for (; pixel + kLanes <= pixels; pixel += kLanes) {
    const Vec first = load(from + pixel), second = load(from + stride + pixel);
    store(to + 2 * pixel, zip<0>(first, second, kEachLane));
    store(to + 2 * pixel + kLanes, zip<kLanes / 2>(first, second, kEachLane));
  }
  for (; pixel < pixels; ++pixel) {
    for (int plane = 0; plane < 2; ++plane) to[2 * pixel + plane] = from[plane * stride + pixel];
  }
}

// Turns three planes into pixels, such as those of an RGB image.
void interleave_three(const float* from, int64_t stride, int64_t pixels, float* to) {
  int64_t pixel = 0;
  for (; pixel + kLanes <= pixels; pixel += kLanes) {
    // Three and the lanes share no factor. So each plane can put its values on their final lanes,
    // and every vector of the result picks among the same three.
    constexpr uint32_t kOneThird = 0xaaaaaaab;  // Modulo any power of two.
    Vec placed[3];
    CKCONV_UNROLL for (uint32_t plane = 0; plane < 3; ++plane) {
      const Words sources = (lane_numbers() - plane) * kOneThird % kLanes;
      placed[plane] = permute(load(from + plane * stride + pixel), sources);
    }
    CKCONV_UNROLL for (uint32_t part = 0; part < 3; ++part) {
      const Words planes = (lane_numbers() + part * kLanes) % 3;
      store(to + 3 * pixel + part * kLanes, planes == 0   ? placed[0]
                                            : planes == 1 ? placed[1]
                                                          : placed[2]);
    }
  }
  for (; pixel < pixels; ++pixel) {
    for (int plane = 0; plane < 3; ++plane) to[3 * pixel + plane] = from[plane * stride + pixel];
  }
}

void transpose(const float* from, int64_t rows, int64_t columns, float* to) {
  // Ragged squares move whole vectors too. They go first, so that what they spill into the next
  // row of `to` is overwritten.
  for (int64_t row = (rows - 1) / kLanes * kLanes; row >= 0; row -= kLanes) {
    for (int64_t column = 0; column < columns; column += kLanes) {
      Vec square[kLanes];
      CKCONV_UNROLL for (int i = 0; i < kLanes; ++i) {
        square[i] = load(from + smaller(row + i, rows - 1) * columns + column);
      }
      transpose_square(square);
      CKCONV_UNROLL for (int i = 0; i < kLanes; ++i)
          store(to + (column + i) * rows + row, square[i]);
    }
  }
}

}  // namespace
}  // namespace ckconv::cpu
