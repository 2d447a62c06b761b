// The grouped input gradient, which is also the transposed convolution, on CK Tile.
//
// The pixels that are equal modulo the strides form a phase, and meet the same few taps. A phase is
// thus a forward convolution over dy with stride 1, whose taps step backwards. CK's own
// backward-data transform skips the pixels that no tap reaches, where a bias is still due.
#pragma once

#include "ck/block_gemm.h"
#include "ck/epilogue.h"
#include "ck/merged_groups.h"

namespace ckconv {

struct Phase {
  ConvArguments conv;  // The forward convolution that computes it.
  index_t first_pixel[3], first_tap[3], tap_step[3];
  bool has_taps = true;
};

// All phases count as many pixels as the first.
__device__ inline index_t phase_length(const ConvArguments& args, index_t axis) {
  return ck::integer_divide_ceil(args.in[axis], args.strides[axis]);
}

template <index_t kRank>
__device__ __forceinline__ Product product_of_phases(const ConvArguments& args) {
  index_t rows = args.batch;
#pragma unroll
  for (index_t axis = 3 - kRank; axis < 3; ++axis) rows *= phase_length(args, axis);
  return {rows, args.in_channels, output_elements(args), weight_elements(args),
          volume(args.strides)};
}

template <index_t kRank>
__device__ Phase make_phase(const ConvArguments& args, index_t index) {
  Phase phase{args, {0, 0, 0}, {0, 0, 0}, {1, 1, 1}};
  phase.conv.in_channels = args.out_channels;
#pragma unroll
  for (index_t axis = 2; axis >= 3 - kRank; --axis) {
    const index_t stride = args.strides[axis], dilation = args.dilations[axis];
    const index_t first_pixel = index % stride, position = first_pixel + args.pads[axis];
    index /= stride;
    index_t common = stride;
    for (index_t rest = dilation; rest > 0;) rest = std::exchange(common, rest) % rest;
    index_t tap = 0;
    while (tap < args.filter[axis] && (position - tap * dilation) % stride != 0) ++tap;
    if (tap == args.filter[axis]) {
      phase.has_taps = false;
      tap = 0;
    }

    phase.first_pixel[axis] = first_pixel;
    phase.first_tap[axis] = tap;
    phase.tap_step[axis] = stride / common;
    phase.conv.in[axis] = args.out[axis];
    phase.conv.out[axis] = phase_length(args, axis);
    phase.conv.filter[axis] = ck::integer_divide_ceil(args.filter[axis] - tap, stride / common);
    phase.conv.strides[axis] = 1;
    phase.conv.dilations[axis] = -dilation / common;
    phase.conv.pads[axis] = (tap * dilation - position) / stride;
  }
  return phase;
}

// A group's weights as a matrix: a row for each of the phase's taps and each channel of dy.
template <index_t kRank>
__device__ auto make_phase_filters(const ConvArguments& args, const Phase& phase) {
  const index_t* taps = phase.conv.filter;
  const index_t channels = args.in_channels, line = args.filter[2] * channels;
  const index_t plane = args.filter[1] * line;
  const auto merged = [&](auto lengths, auto strides) {
    constexpr index_t kAxes = lengths.size();
    const auto tensor =
        ck::make_naive_tensor_descriptor(ck::container_push_back(lengths, channels),
                                         ck::container_push_back(strides, ck::number<1>{}));
    return ck::transform_tensor_descriptor(
        tensor,
        ck::make_tuple(ck::make_merge_transform(lengths),
                       ck::make_pass_through_transform(channels)),
        ck::make_tuple(ck::make_index_sequence<kAxes>{}, ck::sequence<kAxes>{}),
        ck::make_tuple(ck::sequence<0>{}, ck::sequence<1>{}));
  };
  const auto lengths = ck::make_tuple(taps[1], taps[2], args.out_channels);
  const auto strides = ck::make_tuple(phase.tap_step[1] * line, phase.tap_step[2] * channels,
                                      args.filter[0] * plane);
  if constexpr (kRank == 2) {
    return merged(lengths, strides);
  } else {
    return merged(ck::container_push_front(lengths, taps[0]),
                  ck::container_push_front(strides, phase.tap_step[0] * plane));
  }
}

// The pixel of the result that a phase's row stands for, or -1 past the image's edge.
template <index_t kRank>
__device__ index_t result_pixel(const ConvArguments& args, const Phase& phase, uint32_t row) {
  index_t pixel = 0, pitch = 1;
#pragma unroll
  for (index_t axis = 2; axis >= 3 - kRank; --axis) {
    const uint32_t length = phase.conv.out[axis];
    const index_t position = row % length * args.strides[axis] + phase.first_pixel[axis];
    if (position >= args.in[axis]) return -1;
    row /= length;
    pixel += position * pitch;
    pitch *= args.in[axis];
  }
  return row * pitch + pixel;
}

template <typename Config>
__device__ void conv_backward_data(const ConvArguments& args, const auto&... operands) {
  using Element = typename Config::Element;
  const Product product = product_of_phases<Config::kRank>(args);
  const Workgroup workgroup = this_workgroup<Config>(args, product);
  const index_t group = workgroup.group, split = workgroup.split;
  const Phase phase = make_phase<Config::kRank>(args, workgroup.phase);
  const index_t depth = phase.has_taps ? volume(phase.conv.filter) * args.out_channels : 0;

  const index_t* first = phase.first_tap;
  const index_t first_tap = (first[0] * args.filter[1] + first[1]) * args.filter[2] + first[2];
  const auto* dy = static_cast<const Element*>(args.a) + group * args.out_channels;
  const auto* w = static_cast<const Element*>(args.b) +
                  (group * args.out_channels * volume(args.filter) + first_tap) * args.in_channels;
  const index_t channels = args.groups * args.in_channels;
  const auto patches = make_patches<Config::kRank>(phase.conv);
  const auto filters = make_phase_filters<Config::kRank>(args, phase);
  const BlockGemm<Config, Reduction::second_axis, Reduction::first_axis> gemm{product, workgroup,
                                                                              depth, args.splits};
  const auto store = [&](index_t row, index_t column, auto sums) {
    const index_t pixel = result_pixel<Config::kRank>(args, phase, row);
    if (pixel < 0) return;
    if constexpr (Config::kMergesGroups) {
      const Diagonal diagonal{args.own_in_channels, args.own_out_channels, args.out_channels};
      keep_groups_apart(sums, column, diagonal, gemm.begin(), gemm.end(), [&](auto n, auto k) {
        return element_of(dy, patches, row, k) * element_of(w, filters, k, n);
      });
    }
    const index_t channel = group * args.in_channels + column, offset = pixel * channels + channel;
    if (args.partials) {
      const int64_t slab = int64_t{split} * args.batch * volume(args.in) * channels;
      store_partial(args.partials + slab + offset, sums, false);
    } else {
      store_result<Config>(args, sums, channel, offset, operands...);
    }
  };
  gemm.run(dy, patches, w, filters, store);
}

}  // namespace ckconv
