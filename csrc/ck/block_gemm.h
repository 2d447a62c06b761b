// One workgroup's share of an implicit GEMM, on a CK Tile pipeline.
#pragma once

#include "ck/ck_tile.h"

namespace ckconv {

namespace ck = ck_tile;
using ck::index_t;

// `Config` is generated from a ckconv_ort.kernels.ck.config.CkConfig.
template <typename Config>
struct BlockGemm {
  using Element = typename Config::Element;
  using Shape =
      ck::TileGemmShape<typename Config::Tile, typename Config::Waves, typename Config::WarpTile>;
  using Row = ck::tensor_layout::gemm::RowMajor;
  using Column = ck::tensor_layout::gemm::ColumnMajor;
  using Traits = ck::TileGemmUniversalTraits<true, true, true, false, Row, Column, Row>;
  // The hot loop with a full tail is right for any trip count: tiles past the end read as zero.
  using Problem = ck::UniversalGemmPipelineProblem<
      Element, Element, float, Shape, Traits, ck::GemmPipelineScheduler::Intrawave, true,
      ck::TailNumber::Full, ck::element_wise::PassThrough, ck::element_wise::PassThrough, Element,
      true, Config::kVectorA, Config::kVectorB>;
  using Pipeline = ck::GemmPipelineAgBgCrCompV3<Problem>;
  using Partitioner = ck::GemmSpatiallyLocalTilePartitioner<Shape, 8, 4>;

  struct Origin {
    index_t row, column;
  };

  // Where this workgroup's tile starts in a result of `rows` by `columns`.
  __device__ static Origin origin(index_t rows, index_t columns) {
    const auto [m, n] = Partitioner{rows, columns}.GetOutputTileIndex(blockIdx.x);
    return {ck::amd_wave_read_first_lane(m * Shape::kM),
            ck::amd_wave_read_first_lane(n * Shape::kN)};
  }

  // The fp32 tile at `origin` of A times B transposed; both have the reduction as their last axis.
  __device__ static auto multiply(const Element* a, const auto& a_descriptor, const Element* b,
                                  const auto& b_descriptor, Origin origin, void* lds) {
    const index_t depth = b_descriptor.get_length(ck::number<1>{});
    return Pipeline{}(window<Shape::kM>(a, a_descriptor, origin.row),
                      window<Shape::kN>(b, b_descriptor, origin.column),
                      ck::amd_wave_read_first_lane(Partitioner::GetLoopNum(depth)), lds);
  }

 private:
  template <index_t kLength>
  __device__ static auto window(const Element* data, const auto& descriptor, index_t start) {
    constexpr auto lengths = ck::make_tuple(ck::number<kLength>{}, ck::number<Shape::kK>{});
    const auto view = ck::make_tensor_view<ck::address_space_enum::global>(data, descriptor);
    const auto padded = ck::pad_tensor_view(view, lengths, ck::sequence<true, true>{});
    return ck::make_tile_window(padded, lengths, {start, 0});
  }
};

}  // namespace ckconv
