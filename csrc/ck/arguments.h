// The launch arguments that all three directions share.
#pragma once

#include "ck/ck_tile.h"

namespace ckconv {

namespace ck = ck_tile;
using ck::index_t;

// In the order of ckconv_ort/kernels/ck/plan.py. "in" and "out" are the forward convolution's.
struct ConvArguments {
  const void* a;  // x, or dy in a backward direction.
  const void* b;  // w, or x for the weight gradient.
  const float* bias;
  const void* residual;
  void* result;
  float* partials;  // Where set, fp32 sums go here for a second kernel to finish.
  index_t batch, in[3], out[3], pads[3];
  index_t groups, in_channels, out_channels;  // The channels are per group; merged ones are one.
  index_t own_in_channels, own_out_channels;  // Of each among those that are merged.
  index_t filter[3], strides[3], dilations[3];
  index_t splits;  // The parts that the reduction is cut into.
  index_t piece;   // Of a batch too large for one launch.
  float clamp_min, clamp_max;
};

// One of these follows the ConvArguments for each further operand of the instance's expression.
struct Operand {
  index_t is_full;  // It has the result's shape and type. Otherwise it is a float for each channel.
  const void* data;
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

// One of CK's convolution-to-GEMM transforms.
template <typename Transform, index_t kRank>
__device__ Transform make_transform(const ConvArguments& conv) {
  // Whatever lies past the image reads as zero, so the pads behind it need no value.
  return {with_axes<kRank>(conv.in, conv.groups, conv.batch, conv.in_channels),
          with_axes<kRank>(conv.filter, conv.groups, conv.out_channels, conv.in_channels),
          with_axes<kRank>(conv.out, conv.groups, conv.batch, conv.out_channels),
          with_axes<kRank>(conv.strides),
          with_axes<kRank>(conv.dilations),
          with_axes<kRank>(conv.pads),
          with_axes<kRank>({0, 0, 0})};
}

// A group's input as a matrix: a row for each output pixel, with its window's taps and channels.
template <typename Config>
__device__ auto make_patches(const ConvArguments& conv) {
  namespace layout = ck::tensor_layout::convolution;
  using Transform =
      ck::TransformConvFwdToGemm<Config::kRank, ck::ConvolutionSpecialization::Default,
                                 Config::kVectorA, Config::kVectorB, Config::kVectorC>;
  using Layout = std::conditional_t<Config::kRank == 2, layout::NHWGC, layout::NDHWGC>;
  return make_transform<Transform, Config::kRank>(conv).template MakeADescriptor_M_K<Layout>();
}

__device__ inline index_t volume(const index_t (&axes)[3]) { return axes[0] * axes[1] * axes[2]; }

}  // namespace ckconv
