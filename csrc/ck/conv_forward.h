// CK Tile's grouped forward convolution with our epilogue.
// The grid's x counts the tiles of one group's result, and its y the groups.
#pragma once

#include "ck/block_gemm.h"
#include "ck/epilogue.h"

namespace ckconv {

template <typename Config>
__device__ void conv_forward(const ConvArguments& args, const auto&... operands) {
  using Element = typename Config::Element;
  const index_t rows = args.batch * volume(args.out);
  const index_t depth = volume(args.filter) * args.in_channels;
  const auto filters = ck::make_naive_tensor_descriptor_packed(
      ck::make_tuple(args.out_channels, depth), ck::number<Config::kVectorB>{});

  const index_t group = blockIdx.y;
  const index_t first_channel = group * args.out_channels;
  const auto* x = static_cast<const Element*>(args.a) + group * args.in_channels;
  const auto* w = static_cast<const Element*>(args.b) + first_channel * depth;
  const auto store = [&](index_t row, index_t column, auto sums) {
    const index_t channel = first_channel + column;
    const index_t offset = row * args.groups * args.out_channels + channel;
    store_result<Config>(args, sums, channel, offset, operands...);
  };
  BlockGemm<Config, Reduction::second_axis, Reduction::second_axis>{rows, args.out_channels, depth}
      .run(x, make_patches<Config>(args), w, filters, store);
}

}  // namespace ckconv
