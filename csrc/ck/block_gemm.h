// One workgroup's share of an implicit GEMM, on a CK Tile pipeline.
#pragma once

#include "ck/tile_shuffle.h"

namespace ckconv {

enum class PipelineKind { compv3, compv4, mem };

// Which axis of an operand's matrix is the reduction. Its second axis is the one dense in memory.
enum class Reduction { first_axis, second_axis };

// CK's own policy ignores the fixed vector sizes when it transposes a tile in registers.
struct FixedVectorPolicy : ck::UniversalGemmPipelineAgBgCrPolicy {
  template <typename Problem>
  __host__ __device__ static constexpr auto MakeShuffledARegTileDistribution() {
    return shuffled<Problem, Problem::BlockGemmShape::kM, Problem::VectorSizeA>();
  }

  template <typename Problem>
  __host__ __device__ static constexpr auto MakeShuffledBRegTileDistribution() {
    return shuffled<Problem, Problem::BlockGemmShape::kN, Problem::VectorSizeB>();
  }

 private:
  template <typename Problem, index_t kLength, index_t kVector>
  __host__ __device__ static constexpr auto shuffled() {
    return ck::tile_distribution_encoding_pattern_2d<
        Problem::kBlockSize, Problem::BlockGemmShape::kK, kLength, kVector,
        DefaultATileAccessPattern>::make_shuffled_2d_static_tile_distribution();
  }
};

// `Config` is generated from a ckconv_ort.kernels.ck.config.CkConfig.
template <typename Config, Reduction kA, Reduction kB>
class BlockGemm {
  using Element = typename Config::Element;
  using Shape =
      ck::TileGemmShape<typename Config::Tile, typename Config::Waves, typename Config::WarpTile>;
  using Row = ck::tensor_layout::gemm::RowMajor;
  using Column = ck::tensor_layout::gemm::ColumnMajor;
  static constexpr bool kDoubleLds = Config::kDoubleLds;
  using Traits =
      ck::TileGemmUniversalTraits<Config::kPadM, Config::kPadN, Config::kPadK, kDoubleLds,
                                  std::conditional_t<kA == Reduction::second_axis, Row, Column>,
                                  std::conditional_t<kB == Reduction::second_axis, Column, Row>,
                                  Row>;
  // The hot loop with its longest tail serves any trip count: tiles past the end read as zero.
  // Where K is not padded, only counts that need no such tile are launched.
  using Problem = ck::UniversalGemmPipelineProblem<
      Element, Element, float, Shape, Traits, Config::kScheduler, true,
      kDoubleLds ? ck::TailNumber::Two : ck::TailNumber::Full, ck::element_wise::PassThrough,
      ck::element_wise::PassThrough, Element, true, Config::kVectorA, Config::kVectorB>;
  using Pipeline = std::conditional_t<
      Config::kPipeline == PipelineKind::compv4, ck::GemmPipelineAgBgCrCompV4<Problem>,
      std::conditional_t<Config::kPipeline == PipelineKind::mem,
                         ck::GemmPipelineAgBgCrMem<Problem, FixedVectorPolicy>,
                         ck::GemmPipelineAgBgCrCompV3<Problem, FixedVectorPolicy>>>;
  using Partitioner = ck::GemmSpatiallyLocalTilePartitioner<Shape, 8, 4>;

  using Epilogue = std::conditional_t<Config::kShuffles, TileShuffle<Config>, TileInPlace>;

 public:
  // The grid's x picks the tile of a result of `rows` by `columns`. The workgroup sums one of
  // `parts` runs of whole tiles of a reduction of `depth`.
  __device__ BlockGemm(index_t rows, index_t columns, index_t depth, index_t part = 0,
                       index_t parts = 1)
      : rows_(rows), columns_(columns) {
    const index_t tiles = ck::integer_divide_ceil(Partitioner::GetLoopNum(depth), parts);
    begin_ = ck::min(part * tiles * Shape::kK, depth);
    end_ = ck::min(begin_ + tiles * Shape::kK, depth);
  }

  __device__ index_t begin() const { return begin_; }
  __device__ index_t end() const { return end_; }

  // Calls store(row, column, sums) for each vector of this workgroup's tile, in fp32.
  __device__ void run(const Element* a, const auto& a_matrix, const Element* b,
                      const auto& b_matrix, const auto& store) const {
    constexpr index_t kBufferBytes = Pipeline::GetSmemSize();
    __shared__ __align__(
        16) char lds[ck::max(kBufferBytes * (1 + kDoubleLds), Epilogue::kLdsBytes)];

    const auto [m, n] = Partitioner{rows_, columns_}.GetOutputTileIndex(blockIdx.x);
    const index_t first_row = ck::amd_wave_read_first_lane(m * Shape::kM);
    const index_t first_column = ck::amd_wave_read_first_lane(n * Shape::kN);
    const auto a_window = window<kA, Shape::kM, Config::kPadM>(a, a_matrix, first_row, rows_);
    const auto b_window = window<kB, Shape::kN, Config::kPadN>(b, b_matrix, first_column, columns_);
    const index_t steps = ck::amd_wave_read_first_lane(Partitioner::GetLoopNum(end_ - begin_));
    const auto tile = [&] {
      if constexpr (kDoubleLds) {
        return Pipeline{}(a_window, b_window, steps + steps % 2, lds, lds + kBufferBytes);
      } else {
        return Pipeline{}(a_window, b_window, steps, lds);
      }
    }();
    Epilogue::for_each_vector(tile, lds, [&](index_t row, index_t column, auto sums) {
      row += first_row;
      column += first_column;
      if ((!Config::kPadM || row < rows_) && (!Config::kPadN || column < columns_)) {
        store(row, column, sums);
      }
    });
  }

 private:
  // A right pad makes all that lies past its length read as zero, however far.
  template <bool kPad>
  __device__ static auto bound(index_t length) {
    if constexpr (kPad) {
      return ck::make_right_pad_transform(length, 0);
    } else {
      return ck::make_pass_through_transform(length);
    }
  }

  template <Reduction kReduction, index_t kLength, bool kPad>
  __device__ auto window(const Element* data, const auto& matrix, index_t start,
                         index_t length) const {
    const auto ordered = [](auto free, auto reduced) {
      if constexpr (kReduction == Reduction::second_axis) {
        return ck::make_tuple(free, reduced);
      } else {
        return ck::make_tuple(reduced, free);
      }
    };
    constexpr auto axes = ck::make_tuple(ck::sequence<0>{}, ck::sequence<1>{});
    const auto bounded = ck::transform_tensor_descriptor(
        matrix, ordered(bound<kPad>(length), bound<Config::kPadK>(end_)), axes, axes);
    const auto origin = ordered(start, begin_);
    return ck::make_tile_window(ck::make_tensor_view<ck::address_space_enum::global>(data, bounded),
                                ordered(ck::number<kLength>{}, ck::number<Shape::kK>{}),
                                {origin[ck::number<0>{}], origin[ck::number<1>{}]});
  }

  index_t rows_, columns_, begin_, end_;
};

}  // namespace ckconv
