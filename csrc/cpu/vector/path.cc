// One vector path. The table below is the only symbol that this file may give to the linker.
#include "cpu/support/vector_path.h"
#include "cpu/vector/channelwise.h"
#include "cpu/vector/dot.h"
#include "cpu/vector/expression.h"
#include "cpu/vector/interpolate.h"
#include "cpu/vector/moments.h"
#include "cpu/vector/move.h"
#include "cpu/vector/multiply.h"
#include "cpu/vector/multiply_line.h"
#include "cpu/vector/multiply_point.h"
#include "cpu/vector/pointwise.h"
#include "cpu/vector/sliding.h"
#include "cpu/vector/sums.h"
#include "cpu/vector/winograd.h"

namespace ckconv::cpu {

#if defined(CKCONV_PATH_AVX512)
constinit const VectorPath avx512_path = {
    .name = "avx512",
#elif defined(CKCONV_PATH_AVX2)
constinit const VectorPath avx2_path = {
    .name = "avx2",
#else
constinit const VectorPath portable_path = {
    .name = "portable",
#endif
    .lanes = kLanes,
    .panel_width = kTileVectors * kLanes,
    .multiply = multiply<>,
    .dot = dot,
    .multiply_point = multiply_point<>,
#if defined(CKCONV_PATH_AVX512)
    .multiply_line = multiply_line<>,
#else
    .multiply_line = nullptr,
#endif
    .transforms = EveryForm<>::kTransforms,
    .finish_panel = finish_panel,
    .pointwise = pointwise,
    .depthwise = depthwise,
    .depthwise_sums = depthwise_sums,
    .slide = slide,
    .join_groups = join_groups,
    .finish_pixels = finish_pixels,
    .finish_zeros = finish_zeros,
    .add_outer_products = add_outer_products<>,
    .add_tap_products = add_tap_products,
    .add_rows = add_rows,
    .carry = carry,
    .max_pool = max_pool,
    .average_pool = average_pool,
    .column_sums = column_sums,
    .widen = widen,
    .widen_rows = widen_rows,
    .narrow = narrow,
    .transpose = transpose,
    .interleave_two = interleave_two,
    .interleave_three = interleave_three,
    .transpose_bytes = transpose_bytes,
    .evaluate = evaluate,
    .read_block = read_block,
    .write_block = write_block,
    .interpolate = interpolate,
    .row_means = row_means,
    .normalize_rows = normalize_rows,
    .add_column_moments = add_column_moments,
};

}  // namespace ckconv::cpu
