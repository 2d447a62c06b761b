// Convolutions of 8-bit tensors. With packed filters, a transposed one's phases are forward ones.
#pragma once

#include "ck/byte_products.h"
#include "ck/conv_backward_data.h"
#include "ck/conv_forward.h"
#include "ck/quantized_epilogue.h"
#include "ck/scaling.h"

namespace ckconv {

// The product of one group and phase.
struct QuantizedProduct {
  Product product;
  Workgroup workgroup;
  Diagonal diagonal;
  index_t taps, set;  // The set of taps, as the filters are packed.
  index_t pixels;     // Of the whole result.
};

// `pixel_of` gives a row's pixel in the result, or -1.
template <typename Config>
__device__ __forceinline__ void multiply_bytes(const ConvArguments& args,
                                               const Quantization& quantization,
                                               const QuantizedProduct& own, const auto& patches,
                                               const auto& pixel_of, const auto&... operands) {
  using Gemm = BlockGemm<Config, Reduction::second_axis, Reduction::second_axis>;

  const Workgroup& workgroup = own.workgroup;
  const index_t columns = own.product.columns, channels = args.groups * columns;
  const index_t first_channel = workgroup.group * columns, pitch = quantization.pitch;
  const auto* x = static_cast<const Byte*>(args.a) + workgroup.group * own.diagonal.tap_depth;
  const auto* w = static_cast<const Byte*>(args.b) + (own.set * channels + first_channel) * pitch;
  const auto filters = make_matrix(columns, pitch, pitch);
  const Gemm gemm{own.product, workgroup, own.taps * own.diagonal.tap_depth, args.splits};

  const bool is_first_part = workgroup.split == 0 && own.taps > 0;
  const Scaling<Config> scaling{args,
                                quantization,
                                Scaling<Config>::flips_of(quantization),
                                first_channel + workgroup.first_column,
                                first_channel + columns - 1,
                                own.set * channels,
                                is_first_part};

  const auto store = [&](index_t row, index_t column, auto values) {
    const index_t pixel = pixel_of(row), channel = first_channel + column;
    if (pixel < 0) return;
    if constexpr (Config::kMergesGroups && !Scaling<Config>::kIntegers) {
      const auto *xs = reinterpret_cast<const Config::Factor*>(x),
                 *ws = reinterpret_cast<const Config::Factor*>(w);
      const auto term = [&](index_t n, index_t k) {
        return element_of(xs, patches, row, k) * element_of(ws, filters, n, k);
      };
      const auto finish = [&](index_t n, float sum) {
        return scaling.scaled(sum, scaling.terms_of(first_channel + n));
      };
      keep_groups_apart(values, column, own.diagonal, gemm.begin(), gemm.end(), term, finish);
    }
    const index_t offset = pixel * channels + channel;
    if (args.partials) {
      const int64_t slab = int64_t{workgroup.split} * own.pixels * channels;
      store_partial(args.partials + slab + offset, values, false);
    } else if constexpr (Scaling<Config>::kStoresSums) {
      store_partial(static_cast<float*>(args.result) + offset, values, false);
    } else {
      store_expression<Config>(args.result, values, channel, offset, operands...);
    }
  };
  gemm.run(x, patches, w, filters, store, scaling);
}

template <typename Config>
__device__ void quantized_forward(const ConvArguments& args, const Quantization& quantization,
                                  auto... operands) {
  const index_t rows = args.batch * volume(args.out);
  const Product product{rows, args.out_channels, input_elements(args), weight_elements(args)};
  const QuantizedProduct own{product,
                             this_workgroup<Config>(args, product),
                             {args.own_out_channels, args.own_in_channels, args.in_channels},
                             volume(args.filter),
                             0,
                             rows};
  multiply_bytes<Config>(
      args, quantization, own, make_forward_patches<Config>(args, rows),
      [](index_t row) { return row; }, operands...);
}

template <typename Config>
__device__ void quantized_backward_data(const ConvArguments& args, const Quantization& quantization,
                                        auto... operands) {
  const Product product = product_of_phases<Config::kRank>(args);
  const Workgroup workgroup = this_workgroup<Config>(args, product);
  const Phase phase = make_phase<Config::kRank>(args, workgroup.phase);
  const QuantizedProduct own{product,
                             workgroup,
                             {args.own_in_channels, args.own_out_channels, args.out_channels},
                             phase.has_taps ? volume(phase.conv.filter) : 0,
                             set_of_taps(phase.first_tap, phase.tap_step, args.filter),
                             args.batch * volume(args.in)};
  multiply_bytes<Config>(
      args, quantization, own, make_patches<Config::kRank>(phase.conv),
      [&](index_t row) { return result_pixel<Config::kRank>(args, phase, row); }, operands...);
}

}  // namespace ckconv
