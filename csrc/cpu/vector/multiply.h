// The register-tiled matrix product. It knows nothing of convolutions.
#pragma once

#include "cpu/support/vector_path.h"
#include "cpu/vector/epilogue.h"
#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

constexpr int kCacheLine = 64;
constexpr int kLineFloats = kCacheLine / sizeof(float);
// The steps of a reduction that are unrolled, and the prefetches of weights that go with them.
constexpr int kStepsTogether = 4, kFetchesTogether = kLanes == 16 ? 2 : 1;

// The address may be null or past its tensor, so it is worked out as an integer.
CKCONV_INLINE void prefetch(const void* base, int64_t bytes) {
  __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(base) + bytes));
}

// Walks over the next panel of B, a little with each step of the reduction.
struct Prefetcher {
  uintptr_t address;
  int64_t step;

  CKCONV_INLINE void advance() {
    __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
    address += step;
  }
};

// Asks for one row's lines of y and of the residual.
template <int Vectors>
CKCONV_INLINE void prefetch_output(const Product& product, int64_t row) {
  const Output& output = *product.output;
  const int64_t size = size_of(output.dtype);
  const int64_t start = (product.row_offsets[row] + product.first_channel) * size;
  CKCONV_UNROLL for (int column = 0; column < Vectors * kLanes; column += kLineFloats) {
    const int64_t at = start + column * size;
    __builtin_prefetch(static_cast<char*>(output.y) + at, 1);
    if (output.residual) __builtin_prefetch(static_cast<const char*>(output.residual) + at);
  }
}

// Adds one step of the reduction: a row of B times each row's value.
template <int Rows, int Vectors, class ValueOf>
CKCONV_INLINE void add_step(ValueOf value_of, const float* b, Vec (&sums)[Rows][Vectors]) {
  Vec weights[Vectors];
  CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) weights[v] = load(b + v * kLanes);
  CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
    const Vec value = splat(value_of(r));
    CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) add_product(sums[r][v], value, weights[v]);
  }
}

// Stores or loads a tile's sums so far. A long reduction takes each piece from zero and joins them
// afterwards, which keeps its rounding error near that of a short one.
template <int Rows, int Vectors>
CKCONV_INLINE void keep_sums(const Vec (&sums)[Rows][Vectors], float* kept) {
  CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
    CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) {
      store(kept + (r * Vectors + v) * kLanes, sums[r][v]);
    }
  }
}

template <int Rows, int Vectors>
CKCONV_INLINE void add_kept_sums(Vec (&sums)[Rows][Vectors], const float* kept) {
  CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
    CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) {
      sums[r][v] += load(kept + (r * Vectors + v) * kLanes);
    }
  }
}

// All that will soon be needed is prefetched along the way: bursts would stall the arithmetic.
template <int Rows, int Vectors>
CKCONV_INLINE void accumulate(const Product& product, int64_t first_row, Prefetcher next_b,
                              Vec (&sums)[Rows][Vectors]) {
  const int64_t length = product.length;
  // A block's last tile has no whole one to look ahead to, and asks for its own lines.
  const int next_tile = first_row + 2 * Rows <= product.rows ? Rows : 0;
  int64_t output_row = first_row + next_tile;
  const int64_t output_end = product.output ? output_row + Rows : 0;
  for (int64_t segment = 0; segment < product.segments; ++segment) {
    const float* const* starts = product.a + segment * product.rows + first_row;
    if (!starts[0]) continue;
    const float* a[Rows];
    CKCONV_UNROLL for (int r = 0; r < Rows; ++r) a[r] = starts[r];
    const float* b = product.b + segment * length * Vectors * kLanes;
    const auto step = [&](int64_t k) {
      add_step([&](int r) { return a[r][k]; }, b, sums);
      b += Vectors * kLanes;
    };
    int64_t k = 0;
    for (const int64_t whole = length & -kStepsTogether; k < whole;) {
      CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
        prefetch(starts[next_tile + r], k * sizeof(float));
      }
      // Two rows at a time cover the next tile even in a reduction of 48.
      for (int i = 0; i < 2 && output_row < output_end; ++i) {
        prefetch_output<Vectors>(product, output_row++);
      }
      for (const int64_t end = smaller(k + kLineFloats, whole); k < end; k += kStepsTogether) {
        keep_in_register(k);
        CKCONV_UNROLL for (int i = 0; i < kFetchesTogether; ++i) next_b.advance();
        CKCONV_UNROLL for (int i = 0; i < kStepsTogether; ++i) step(k + i);
      }
    }
    CKCONV_ROLLED for (; k < length; ++k) step(k);
  }
}

// The epilogue of sums that lie in memory, shared by all tile shapes.
__attribute__((noinline)) void finish_panel(const float* sums, int64_t rows, const int64_t* offsets,
                                            int64_t first_channel, int64_t columns,
                                            const Output& output) {
  const int64_t stride = (columns + kLanes - 1) / kLanes * kLanes;
  with_type(output.dtype, [&]<class T>(T) {
    const Finisher<T> finish(output);
    for (int64_t row = 0; row < rows; ++row, sums += stride) {
      const int64_t offset = offsets[row];
      for_each_vector(columns, [&](int64_t column, auto lanes) {
        finish(load(sums + column), offset, first_channel + column, lanes);
      });
    }
  });
}

template <int Rows, int Vectors>
__attribute__((noinline, flatten)) void multiply_tile(const Product& product, int64_t first_row,
                                                      Prefetcher next_b) {
  constexpr int kWidth = Vectors * kLanes;
  float* kept = product.sums + first_row * kWidth;

  Vec sums[Rows][Vectors];
  CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
    CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = Vec{};
  }
  accumulate(product, first_row, next_b, sums);
  if (product.resume) add_kept_sums(sums, kept);

  if (product.output && product.output->dtype == DType::f32 && product.columns == kWidth) {
    const Finisher<float> finish(*product.output);
    const int64_t channel = product.first_channel;
    CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
      const int64_t offset = product.row_offsets[first_row + r];
      CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) {
        finish(sums[r][v], offset, channel + v * kLanes, Whole{});
      }
    }
    return;
  }
  keep_sums(sums, kept);
  if (product.output) {
    finish_panel(kept, Rows, product.row_offsets + first_row, product.first_channel,
                 product.columns, *product.output);
  }
}

CKCONV_INLINE int64_t fetches_of_tile(const Product& product) {
  return product.segments * (product.length / kStepsTogether) * kFetchesTogether;
}

// Covers the rows from `row` on with tiles of `Rows`, and what is left with one smaller tile.
template <int Rows, int Vectors>
void multiply_rows(const Product& product, int64_t row, Prefetcher next_b) {
  for (; row + Rows <= product.rows; row += Rows) {
    multiply_tile<Rows, Vectors>(product, row, next_b);
    next_b.address += next_b.step * fetches_of_tile(product);
  }
  if constexpr (Rows > 1) multiply_rows<Rows - 1, Vectors>(product, row, next_b);
}

template <int Vectors = kTileVectors>
void multiply(const Product& product) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes) return multiply<Vectors - 1>(product);
  }
  const int64_t tiles = (product.rows + kTileRows - 1) / kTileRows;
  const int64_t step =
      smaller(product.next_b_size * 4 / (tiles * fetches_of_tile(product) + 1) + 1, kCacheLine);
  multiply_rows<kTileRows, Vectors>(product, 0,
                                    {reinterpret_cast<uintptr_t>(product.next_b), step});
}

}  // namespace
}  // namespace ckconv::cpu
