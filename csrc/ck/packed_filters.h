// The form in which a quantized product reads its weights, and the sum of each filter.
//
// A transposed convolution's phase meets every `step`-th tap from some first one. The taps with one
// such start form a set, whatever the padding is, and a forward convolution has a single set. The
// copy has a row for each set and channel of the result, in the order of the reduction. It is zero
// where a merged group, a stem's fourth channel or the row's end has no weight.
#pragma once

#include "ck/arguments.h"

namespace ckconv {

// In the order of ckconv_ort/kernels/ck/packed_filters.py.
struct PackingArguments {
  const int8_t* w;
  int8_t* packed;
  int64_t
      sums_offset;  // The bytes of the copy, or 0 if W needs none. An int32 for each row follows.
  index_t pitch;    // Of the copy's rows.
  index_t columns, own_columns, merged_groups;
  index_t tap_depth, own_depth;  // The channels that are summed: in the copy, and in a group of W.
  index_t column_stride, tap_stride, depth_stride;  // In W.
  index_t filter[3], steps[3];
  index_t group_stride;
};

__device__ inline index_t set_of_taps(const index_t (&first)[3], const index_t (&steps)[3],
                                      const index_t (&filter)[3]) {
  const index_t line = first[0] * std::min(steps[1], filter[1]) + first[1];
  return line * std::min(steps[2], filter[2]) + first[2];
}

// Over each run of `kLanes` lanes.
template <index_t kLanes>
__device__ int32_t sum_of_lanes(int32_t value) {
  const index_t lane = threadIdx.x % ck::get_warp_size();
#pragma unroll
  for (index_t distance = 1; distance < kLanes; distance *= 2) {
    value += __builtin_amdgcn_ds_bpermute((lane ^ distance) * sizeof(value), value);
  }
  return value;
}

// A wave takes a row. The grid's x counts the columns, and its y the sets.
__device__ inline void pack_filters(const PackingArguments& args) {
  const uint32_t column = blockIdx.x, group = column / args.own_columns;
  uint32_t set = blockIdx.y, first[3], taps[3];
#pragma unroll
  for (index_t axis = 2; axis >= 0; --axis) {
    const uint32_t step = args.steps[axis], starts = std::min<uint32_t>(step, args.filter[axis]);
    first[axis] = set % starts;
    set /= starts;
    taps[axis] = (args.filter[axis] - first[axis] + step - 1) / step;
  }
  const int8_t* filter =
      args.w + group * args.group_stride + column % args.own_columns * args.column_stride;
  const uint32_t own_start = group % args.merged_groups * args.own_depth;
  const uint32_t row = blockIdx.y * args.columns + column;
  int32_t sum = 0;
  for (uint32_t k = threadIdx.x; k < uint32_t(args.pitch); k += ck::get_warp_size()) {
    const uint32_t channel = k % args.tap_depth - own_start;
    uint32_t rest = k / args.tap_depth, tap = 0, taps_behind = 1;
#pragma unroll
    for (index_t axis = 2; axis >= 0; --axis) {
      tap += (first[axis] + rest % taps[axis] * args.steps[axis]) * taps_behind;
      rest /= taps[axis];
      taps_behind *= args.filter[axis];
    }
    const bool exists = rest == 0 && channel < uint32_t(args.own_depth);
    const int8_t weight = exists ? filter[tap * args.tap_stride + channel * args.depth_stride] : 0;
    if (args.sums_offset) args.packed[row * args.pitch + k] = weight;
    sum += weight;
  }
  sum = sum_of_lanes<ck::get_warp_size()>(sum);
  if (threadIdx.x == 0) reinterpret_cast<int32_t*>(args.packed + args.sums_offset)[row] = sum;
}

}  // namespace ckconv
