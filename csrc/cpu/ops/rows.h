// Row reductions with expressions around them.
#pragma once

#include "core/row_program.h"
#include "cpu/tensor_kernels.h"

namespace ckconv::cpu {

// Of a program's operands and steps together.
inline constexpr size_t kMaxRowValues = 20;

// A row spans the first input's axes from `first_axis` up to, but not including, `end_axis`. The
// other inputs are fp32.
void reduce_rows(const RowProgram& program, std::span<const TensorView> inputs, size_t first_axis,
                 size_t end_axis, DType dtype, void* y, const ParallelFor& parallel_for);

}  // namespace ckconv::cpu
