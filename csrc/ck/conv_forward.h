// CK Tile's grouped forward convolution with our epilogue.
// The grid's x counts the tiles of one group's result, its y the groups, and its z the splits.
#pragma once

#include "ck/block_gemm.h"
#include "ck/epilogue.h"
#include "ck/merged_groups.h"

namespace ckconv {

// A matrix whose rows hold whole vectors. CK's packed descriptor would drop the vector size.
template <index_t kVector>
__device__ auto make_matrix(index_t rows, index_t columns, index_t pitch) {
  return ck::make_naive_tensor_descriptor(ck::make_tuple(rows, columns),
                                          ck::make_tuple(pitch, ck::number<1>{}),
                                          ck::number<kVector>{}, ck::number<1>{});
}

// The input of a 1x1 filter with no stride and no padding is the matrix as it lies.
template <typename Config>
__device__ auto make_forward_patches(const ConvArguments& args, index_t rows) {
  if constexpr (Config::kPointwise) {
    return make_matrix<Config::kVectorA>(rows, args.in_channels, args.groups * args.in_channels);
  } else {
    return make_patches<Config>(args);
  }
}

template <typename Config>
__device__ void conv_forward(const ConvArguments& args, const auto&... operands) {
  using Element = typename Config::Element;
  const index_t rows = args.batch * volume(args.out);
  const index_t depth = volume(args.filter) * args.in_channels;
  const auto filters = make_matrix<Config::kVectorB>(args.out_channels, depth, depth);

  const index_t group = blockIdx.y, split = blockIdx.z, channels = args.groups * args.out_channels;
  const index_t first_channel = group * args.out_channels;
  const auto* x = static_cast<const Element*>(args.a) + group * args.in_channels;
  const auto* w = static_cast<const Element*>(args.b) + first_channel * depth;
  const auto patches = make_forward_patches<Config>(args, rows);
  const BlockGemm<Config, Reduction::second_axis, Reduction::second_axis> gemm{
      rows, args.out_channels, depth, split, args.splits};
  const auto store = [&](index_t row, index_t column, auto sums) {
    if constexpr (Config::kMergesGroups) {
      const Diagonal diagonal{args.own_out_channels, args.own_in_channels, args.in_channels};
      keep_groups_apart(sums, column, diagonal, gemm.begin(), gemm.end(), [&](auto n, auto k) {
        return element_of(x, patches, row, k) * element_of(w, filters, n, k);
      });
    }
    const index_t channel = first_channel + column, offset = row * channels + channel;
    if (args.partials) {
      store_partial(args.partials + int64_t{split} * rows * channels + offset, sums, false);
    } else {
      store_result<Config>(args, sums, channel, offset, operands...);
    }
  };
  gemm.run(x, patches, w, filters, store);
}

}  // namespace ckconv
