// CK Tile's grouped forward convolution with our epilogue.
// The grid's x counts the tiles of one group's result, and its y the groups.
#pragma once

#include "ck/block_gemm.h"
#include "ck/epilogue.h"

namespace ckconv {

// The launch arguments, in the order of ckconv_ort/kernels/ck/plan.py.
struct ConvArguments {
  const void* x;
  const void* w;
  const float* bias;
  const void* residual;
  void* y;
  index_t batch, in[3], out[3], pads[3];
  index_t groups, in_channels, out_channels;  // The channels are per group.
  index_t filter[3], strides[3], dilations[3];
  float clamp_min, clamp_max;
};

// `leading`, then the last kRank of depth, height and width.
template <index_t kRank, typename... Leading>
__device__ auto with_axes(const index_t (&axes)[3], Leading... leading) {
  using Result = ck::array<index_t, sizeof...(leading) + kRank>;
  if constexpr (kRank == 2) {
    return Result{leading..., axes[1], axes[2]};
  } else {
    return Result{leading..., axes[0], axes[1], axes[2]};
  }
}

template <typename Config>
__device__ void conv_forward(const ConvArguments& args) {
  namespace layout = ck::tensor_layout::convolution;
  using Element = typename Config::Element;
  using Gemm = BlockGemm<Config>;
  using Shuffle = TileShuffle<Config>;
  constexpr index_t kRank = Config::kRank;
  using InLayout = std::conditional_t<kRank == 2, layout::NHWGC, layout::NDHWGC>;
  using WeightLayout = std::conditional_t<kRank == 2, layout::GKYXC, layout::GKZYXC>;
  using Transform =
      ck::TransformConvFwdToGemm<kRank, ck::ConvolutionSpecialization::Default, Config::kVectorA,
                                 Config::kVectorB, Config::kVectorC>;

  // Whatever lies past the image reads as zero, so the pads behind it need no value.
  const Transform transform{
      with_axes<kRank>(args.in, args.groups, args.batch, args.in_channels),
      with_axes<kRank>(args.filter, args.groups, args.out_channels, args.in_channels),
      with_axes<kRank>(args.out, args.groups, args.batch, args.out_channels),
      with_axes<kRank>(args.strides),
      with_axes<kRank>(args.dilations),
      with_axes<kRank>(args.pads),
      with_axes<kRank>({0, 0, 0})};
  const auto patches = transform.template MakeADescriptor_M_K<InLayout>();
  const auto filters = transform.template MakeBDescriptor_N_K<WeightLayout>();

  const index_t group = blockIdx.y;
  const index_t first_channel = group * args.out_channels;
  const index_t rows = patches.get_length(ck::number<0>{});
  const auto* x = static_cast<const Element*>(args.x) + group * args.in_channels;
  const auto* w =
      static_cast<const Element*>(args.w) + first_channel * filters.get_length(ck::number<1>{});

  __shared__ __align__(16) char lds[ck::max(Gemm::Pipeline::GetSmemSize(), Shuffle::kLdsBytes)];
  const auto origin = Gemm::origin(rows, args.out_channels);
  const auto tile = Gemm::multiply(x, patches, w, filters, origin, lds);

  const Epilogue<Element> epilogue{args.bias, static_cast<const Element*>(args.residual),
                                   static_cast<Element*>(args.y), args.clamp_min, args.clamp_max};
  Shuffle::for_each_vector(tile, lds, [&](index_t row, index_t column, auto sums) {
    row += origin.row;
    column += origin.column;
    if (row >= rows || column >= args.out_channels) return;
    const index_t channel = first_channel + column;
    epilogue.store(sums, channel, row * args.groups * args.out_channels + channel);
  });
}

}  // namespace ckconv
