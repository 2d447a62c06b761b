// The inner loops of row reductions, which vector/rows.cc compiles once for each vector path.
#pragma once

#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

// Over the middle axis of [outer][length][inner], for the first `columns` of the last axis.
struct Softmax {
  bool is_log;
  int64_t outer;
  int64_t length;
  int64_t inner;
  int64_t columns;  // All of them, if they fit a vector.
  float* scratch;   // Has room for `length` vectors, or for one row in vectors if `inner` is 1.
};

enum class Fold { sum, maximum, minimum, product };

struct RowLoops {
  // Folds each row, or each column.
  using Reduce = void (*)(Fold, const float* x, int64_t stride, int64_t rows, int64_t columns,
                          float* y);
  Reduce reduce_rows;
  Reduce reduce_columns;
  void (*softmax)(DType x_dtype, const void* x, const Softmax& work, DType y_dtype, void* y);
};

extern const RowLoops avx512_row_loops;
extern const RowLoops avx2_row_loops;
extern const RowLoops portable_row_loops;

}  // namespace ckconv::cpu
