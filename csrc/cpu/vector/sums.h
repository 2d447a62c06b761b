// Sums over pixels. Each starts a short sum from zero, and adds that to the one in memory.
#pragma once

#include "cpu/support/vector_path.h"
#include "cpu/vector/channelwise.h"
#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

template <int Rows, int Vectors>
CKCONV_INLINE void add_tile(float* to, int64_t stride, const Vec (&sums)[Rows][Vectors]) {
  CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
    CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) {
      float* kept = to + r * stride + v * kLanes;
      store(kept, load(kept) + sums[r][v]);
    }
  }
}

// Covers the rows from `row` on with tiles of `Rows`, and what is left with one smaller tile.
template <int Rows, int Vectors>
void add_outer_rows(const OuterProduct& product, int64_t row) {
  for (; row + Rows <= product.rows; row += Rows) {
    Vec sums[Rows][Vectors];
    CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
      CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = Vec{};
    }
    const float *a = product.a + row, *b = product.b;
    for (int64_t pixel = 0; pixel < product.pixels; ++pixel) {
      Vec inputs[Vectors];
      CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) inputs[v] = load(b + v * kLanes);
      CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
        const Vec value = splat(a[r]);
        CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) {
          add_product(sums[r][v], value, inputs[v]);
        }
      }
      a += product.a_stride;
      b += Vectors * kLanes;
    }
    add_tile(product.sums + row * product.sums_stride, product.sums_stride, sums);
  }
  if constexpr (Rows > 1) add_outer_rows<Rows - 1, Vectors>(product, row);
}

template <int Vectors = kTileVectors>
void add_outer_products(const OuterProduct& product) {
  if constexpr (Vectors > 1) {
    if (product.columns <= (Vectors - 1) * kLanes) return add_outer_products<Vectors - 1>(product);
  }
  add_outer_rows<kTileRows, Vectors>(product, 0);
}

template <class T, int Taps, int Vectors, class Reader, class Lanes>
CKCONV_INLINE void add_tap_tile(const TapProducts& products, Reader reader, int64_t tap,
                                int64_t column, Lanes lanes) {
  Vec sums[Taps][Vectors];
  CKCONV_UNROLL for (int t = 0; t < Taps; ++t) {
    CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) sums[t][v] = Vec{};
  }
  const int64_t channel = products.first_channel + column;
  const T* x = static_cast<const T*>(products.x) + tap * products.tap_stride;
  const T* dy = static_cast<const T*>(products.dy) + channel;
  for (int64_t pixel = 0; pixel < products.pixels; ++pixel) {
    CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) {
      const Vec gradient = load(dy + pixel * products.dy_stride + v * kLanes, lanes);
      CKCONV_UNROLL for (int t = 0; t < Taps; ++t) {
        const T* input = x + pixel * products.x_stride + t * products.tap_stride;
        sums[t][v] =
            multiply_add(reader.read(input, channel + v * kLanes, lanes), gradient, sums[t][v]);
      }
    }
  }
  add_tile(products.sums + tap * products.sums_stride + column, products.sums_stride, sums);
}

template <class T, int Taps, int Vectors, class Reader>
void add_taps(const TapProducts& products, Reader reader, int64_t tap) {
  int64_t column = 0;
  for (; column + Vectors * kLanes <= products.channels; column += Vectors * kLanes) {
    add_tap_tile<T, Taps, Vectors>(products, reader, tap, column, Whole{});
  }
  for (; column < products.channels; column += kLanes) {
    const Part lanes{int(smaller(kLanes, products.channels - column))};
    add_tap_tile<T, Taps, 1>(products, reader, tap, column, lanes);
  }
}

template <class T, class Reader>
void add_all_taps(const TapProducts& products, Reader reader) {
  int64_t tap = 0;
  for (; tap + 3 <= products.taps; tap += 3) add_taps<T, 3, 2>(products, reader, tap);
  for (; tap < products.taps; ++tap) add_taps<T, 1, 4>(products, reader, tap);
}

void add_tap_products(const TapProducts& products) {
  with_type(products.dtype, [&]<class T>(T) {
    if (products.sources) return add_all_taps<T>(products, SharedChannel{products.sources});
    add_all_taps<T>(products, OwnChannel{});
  });
}

void add_rows(DType dtype, const void* from, int64_t stride, int64_t rows, int64_t columns,
              float* sums) {
  // No more rows at once than the processor's prefetcher follows.
  constexpr int64_t kRows = 16;
  with_type(dtype, [&]<class T>(T) {
    for (int64_t first = 0; first < rows; first += kRows) {
      for_each_vector(columns, [&](int64_t column, auto lanes) {
        Vec sum{};
        for (int64_t row = first; row < smaller(first + kRows, rows); ++row) {
          sum += load(static_cast<const T*>(from) + row * stride + column, lanes);
        }
        store(sums + column, load(sums + column) + sum);
      });
    }
  });
}

// Kahan's step: adds `sum` to `total`, and returns what the rounding lost.
CKCONV_INLINE Vec join(Vec& total, Vec sum) {
  const Vec before = total;
  total += sum;
  // An infinite total has no correction; the difference would make it NaN.
  return total - total == 0 ? sum - (total - before) : Vec{};
}

void carry(float* sums, float* totals, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    Vec total = load(totals + i);
    store(sums + i, join(total, load(sums + i)));
    store(totals + i, total);
  }
}

void column_sums(const Source& from, int64_t rows, int64_t columns, float divisor,
                 const Target& to) {
  // One running sum would drift on a large image. Short ones also read the rows nearly in order.
  constexpr int64_t kShortSum = 16, kWidth = 1024;
  const int64_t stride = from.rows.stride;
  for (int64_t first = 0; first < columns; first += kWidth) {
    const int64_t width = smaller(kWidth, columns - first);
    Vec totals[kWidth / kLanes], lost[kWidth / kLanes];
    for (int64_t v = 0; v * kLanes < width; ++v) totals[v] = lost[v] = Vec{};
    with_type(from.dtype, [&]<class T>(T) {
      for (int64_t top = 0; top < rows; top += kShortSum) {
        const int64_t count = smaller(kShortSum, rows - top);
        for_each_vector(width, [&](int64_t column, auto lanes) {
          const T* x = static_cast<const T*>(from.data) + top * stride + first + column;
          Vec even = lost[column / kLanes], odd = count % 2 ? load(x, lanes) : Vec{};
          for (int64_t row = count % 2; row < count; row += 2) {
            even += load(x + row * stride, lanes);
            odd += load(x + (row + 1) * stride, lanes);
          }
          lost[column / kLanes] = join(totals[column / kLanes], even + odd);
        });
      }
    });
    with_type(to.dtype, [&]<class T>(T) {
      for_each_vector(width, [&](int64_t column, auto lanes) {
        store(static_cast<T*>(to.data) + first + column, totals[column / kLanes] / divisor, lanes);
      });
    });
  }
}

}  // namespace
}  // namespace ckconv::cpu
