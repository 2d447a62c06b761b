// CK Tile's grouped weight gradient, as fp32 partial sums.
// The grid's x counts the tiles of one group's weights, its y the groups, and its z the splits.
//
// Merged groups are multiplied as one wider group, whose blocks off the diagonal are dropped.
#pragma once

#include "ck/block_gemm.h"
#include "ck/epilogue.h"

namespace ckconv {

template <typename Config>
__device__ void conv_backward_weight(const ConvArguments& args) {
  using Element = typename Config::Element;
  using Transform =
      ck::TransformConvBwdWeightToGemm<Config::kRank, ck::ConvolutionSpecialization::Default,
                                       Config::kVectorA, Config::kVectorB, Config::kVectorC>;
  ConvArguments merged = args;
  merged.groups /= Config::kMergedGroups;
  merged.in_channels *= Config::kMergedGroups;
  merged.out_channels *= Config::kMergedGroups;
  const auto matrices = make_transform<Transform, Config::kRank>(merged)
                            .MakeABCGridDescriptor_A_K0_M_K1_B_K0_N_K1_C_M_N();
  const index_t pixels = args.batch * volume(args.out);
  const index_t columns = volume(args.filter) * args.in_channels;

  const index_t group = blockIdx.y * Config::kMergedGroups, split = blockIdx.z;
  const auto* dy = static_cast<const Element*>(args.a) + group * args.out_channels;
  const auto* x = static_cast<const Element*>(args.b) + group * args.in_channels;
  // With atomics all splits share one set of sums.
  const int64_t slab = (Config::kAtomics ? 0 : split) * int64_t{args.groups} + group;
  float* partials = args.partials + slab * args.out_channels * columns;
  const auto store = [&](index_t row, index_t column, auto sums) {
    if constexpr (Config::kMergedGroups > 1) {
      const index_t run = column / args.in_channels;
      if (run % Config::kMergedGroups != row / args.out_channels) return;
      column = run / Config::kMergedGroups * args.in_channels + column % args.in_channels;
    }
    float* first = partials + (row * columns + column);
    if constexpr (Config::kAtomics) {
      for (const float sum : sums.lanes) {
        __scoped_atomic_fetch_add(first++, sum, __ATOMIC_RELAXED, __MEMORY_SCOPE_DEVICE);
      }
    } else {
      store_partial(first, sums, args.piece > 0);
    }
  };
  BlockGemm<Config, Reduction::first_axis, Reduction::first_axis>{
      merged.out_channels, columns * Config::kMergedGroups, pixels, split, args.splits}
      .run(dy, matrices[ck::number<0>{}], x, matrices[ck::number<1>{}], store);
}

}  // namespace ckconv
