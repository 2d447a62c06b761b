// The products that a platform has instructions for.
//
// With kHasMatrixUnit, a wave of MatrixUnit::kWave lanes multiplies blocks of 16 by 16 by 16, in
// fp16 or bf16. Each factor comes from shared memory as 16 lines that run along the sum:
//
//   load<is_right>(lines, stride)    the lane's part of a block
//   multiply_add<type>(a, b, sums)   adds line i of a times line j of b to the block's sum (i, j)
//   row(n), column(n)                where the lane's sums[n] lies in the block
//   past_first_column(n)             column(n) - column(0), which is the same for all lanes
//   own_row(n)                       which of the lane's kOwnRows that is. They are evenly spaced
//   along_row(x, join)               joins the values of the lanes that have the same rows
//   as_left_factor(rounded)          the lane's part of a block, from its sums of that in 16 bits
//
// Sums of int take the same 32 bytes of each line as int8. Both factors have them in the same
// order, which is all that matters.
//
// `add_quad_product` adds the products of two words of int8 to an int.
// With kHasPairProduct, `add_pair_product` adds the products of two pairs of fp16 to a float.
// kStepBuffers is how many steps of a tiled product the platform's shared memory should hold.
#pragma once

#ifdef __NVCC__
#include "primitives/nvidia_matrix.h"
#else
#include "primitives/amd_matrix.h"
#endif
