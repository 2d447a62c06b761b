// The transposing cast behind the layout change and weight packing.
#pragma once

#include "core/problem.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

template <class Data>
struct Matrix {
  DType dtype;
  Data* data;
  int64_t stride;  // From one row to the next, in elements.
};

// `from` has `rows` and `columns`, both positive.
void transpose(const VectorPath& path, Matrix<const void> from, int64_t rows, int64_t columns,
               Matrix<void> to);

// Whether `transpose` has a loop of its own for so few rows.
bool interleaves(DType from, DType to, int64_t rows);

}  // namespace ckconv::cpu
