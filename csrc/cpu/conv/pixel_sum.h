// A matrix whose every element is a sum over all pixels of a batch: a weight or bias gradient.
// The sizes alone decide how the work is cut, so any number of threads gives the same bits.
#pragma once

#include <functional>

#include "core/problem.h"
#include "cpu/kernels.h"

namespace ckconv::cpu {

// A box of the matrix, and the pixels whose terms are to be added to it.
struct SumPart {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;
  int64_t first_pixel;
  int64_t end_pixel;
  float* sums;     // The box's first element.
  int64_t stride;  // From row to row. It leaves room for whole vectors.
  float* scratch;
};

struct PixelSum {
  int64_t rows;
  int64_t columns;
  int64_t pixels;
  int64_t box_rows;
  int64_t box_columns;     // Whole vectors.
  int64_t stretch;         // The most pixels that `add` can sum without drifting.
  int64_t scratch_size;    // The floats that `add` needs.
  bool stored_transposed;  // As [columns][rows].
  std::function<void(const SumPart&)> add;
  int64_t least_pixels = 384;  // Of a piece, to outweigh the trip of its sums through memory.
};

void sum_over_pixels(const PixelSum& sum, DType dtype, void* y, const ParallelFor& parallel_for);

}  // namespace ckconv::cpu
