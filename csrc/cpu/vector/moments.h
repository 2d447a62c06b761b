// Means and variances. Deviations are taken from a first estimate of the mean, and their own mean
// corrects it, so a mean that is large beside the deviation costs no accuracy.
#pragma once

#include "cpu/support/vector_path.h"
#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

CKCONV_INLINE Vec only(Vec values, Whole) { return values; }
CKCONV_INLINE Vec only(Vec values, Part part) {
  return lane_numbers() < uint32_t(part.count) ? values : Vec{};
}

CKCONV_INLINE float sum_of_lanes(Vec values) {
  CKCONV_UNROLL for (int distance = kLanes / 2; distance > 0; distance /= 2) {
    values += permute(values, lane_numbers() ^ distance);
  }
  return values[0];
}

struct Deviations {
  double sum;
  double squares;
};

template <class T>
CKCONV_INLINE Deviations deviations(const T* row, int64_t count, float centre) {
  // One running sum would drift on a long row.
  constexpr int64_t kShortSum = 64 * kLanes;
  Deviations total{0, 0};
  for (int64_t first = 0; first < count; first += kShortSum) {
    Vec sum{}, squares{};
    for_each_vector(smaller(kShortSum, count - first), [&](int64_t i, auto lanes) {
      const Vec deviation = only(load(row + first + i, lanes) - centre, lanes);
      sum += deviation;
      squares = multiply_add(deviation, deviation, squares);
    });
    total.sum += sum_of_lanes(sum);
    total.squares += sum_of_lanes(squares);
  }
  return total;
}

__attribute__((flatten)) void row_means(DType dtype, const void* x, int64_t rows, int64_t columns,
                                        void* y) {
  with_type(dtype, [&]<class T>(T) {
    for (int64_t row = 0; row < rows; ++row) {
      const double sum = deviations(static_cast<const T*>(x) + row * columns, columns, 0).sum;
      store(static_cast<T*>(y) + row, splat(float(sum / double(columns))), Part{1});
    }
  });
}

template <class T>
CKCONV_INLINE void normalize_row(const T* x, int64_t count, const Normalization& norm, T* y) {
  const double share = 1 / double(count);
  const float centre = float(deviations(x, count, 0).sum * share);
  const auto [sum, squares] = deviations(x, count, centre);
  const double correction = sum * share, variance = squares * share - correction * correction;
  const float factor = 1 / __builtin_sqrtf(float(variance < 0 ? 0 : variance) + norm.epsilon);
  const float *scale = norm.scale, *bias = norm.bias;
  for_each_vector(count, [&](int64_t i, auto lanes) {
    const Vec normal = (load(x + i, lanes) - centre - float(correction)) * factor;
    store(y + i, multiply_add(normal, load(scale + i, lanes), load(bias + i, lanes)), lanes);
  });
}

__attribute__((flatten)) void normalize_rows(DType dtype, const void* x, int64_t rows,
                                             int64_t columns, const Normalization& norm, void* y) {
  with_type(dtype, [&]<class T>(T) {
    for (int64_t first = 0; first < rows * columns; first += columns) {
      normalize_row(static_cast<const T*>(x) + first, columns, norm, static_cast<T*>(y) + first);
    }
  });
}

void add_column_moments(DType dtype, const void* x, int64_t rows, int64_t columns, double* sums,
                        double* squares) {
  with_type(dtype, [&]<class T>(T) {
    for_each_vector(columns, [&](int64_t column, auto lanes) {
      const T* top = static_cast<const T*>(x) + column;
      Vec centre{}, sum{}, square{};
      for (int64_t row = 0; row < rows; ++row) centre += load(top + row * columns, lanes);
      centre /= float(rows);
      for (int64_t row = 0; row < rows; ++row) {
        const Vec deviation = load(top + row * columns, lanes) - centre;
        sum += deviation;
        square = multiply_add(deviation, deviation, square);
      }
      for (int64_t lane = 0; lane < smaller(kLanes, columns - column); ++lane) {
        const double middle = centre[lane], total = middle * double(rows) + sum[lane];
        sums[column + lane] += total;
        squares[column + lane] += middle * (total + sum[lane]) + square[lane];
      }
    });
  });
}

}  // namespace
}  // namespace ckconv::cpu
