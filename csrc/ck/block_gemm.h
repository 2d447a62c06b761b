// One workgroup's share of an implicit GEMM, on a CK Tile pipeline.
#pragma once

#include "ck/halved_steps.h"
#include "ck/pipeline_policy.h"
#include "ck/tile_shuffle.h"
#include "ck/workgroup_order.h"

namespace ckconv {

enum class PipelineKind { compv3, compv4, mem };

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
  template <bool kHasHotLoop, ck::TailNumber kTail>
  using ProblemWith =
      ck::UniversalGemmPipelineProblem<Element, Element, typename Config::Sum, Shape, Traits,
                                       Config::kScheduler, kHasHotLoop, kTail,
                                       ck::element_wise::PassThrough, ck::element_wise::PassThrough,
                                       Element, true, Config::kVectorA, Config::kVectorB>;
  // The hot loop with its longest tail serves any trip count: tiles past the end read as zero.
  // Where K is not padded, only counts that need no such tile are launched.
  using Problem = ProblemWith<true, kDoubleLds ? ck::TailNumber::Two : ck::TailNumber::Full>;
  using Policy = PipelinePolicy<ck::UniversalGemmPipelineAgBgCrPolicy, Config::kSkewsLds>;
  // Both save registers, for the same targets.
  static constexpr bool kHalvesSteps = Config::kSkewsLds && Shape::kK > Config::WarpTile::at(2) &&
                                       Config::kScheduler == ck::GemmPipelineScheduler::Intrawave;
  using Pipeline = std::conditional_t<
      Config::kPipeline == PipelineKind::compv4,
      ck::GemmPipelineAgBgCrCompV4<
          Problem, PipelinePolicy<ck::GemmPipelineAgBgCrCompV4DefaultPolicy, Config::kSkewsLds>>,
      std::conditional_t<
          Config::kPipeline == PipelineKind::mem,
          ck::GemmPipelineAgBgCrMem<Problem,
                                    std::conditional_t<kHalvesSteps, HalvedSteps<Policy>, Policy>>,
          ck::GemmPipelineAgBgCrCompV3<Problem, Policy>>>;
  using SingleStep = ck::GemmPipelineAgBgCrCompV3<ProblemWith<false, ck::TailNumber::Odd>, Policy>;
  // A weight gradient is stored in fp32, of which a lane's store holds four.
  static constexpr index_t kSums = std::min(Config::kVectorC, kA == Reduction::first_axis ? 4 : 8);
  static constexpr index_t kBufferBytes = Pipeline::GetSmemSize();
  static constexpr index_t kPipelineBytes = kBufferBytes * (1 + kDoubleLds);
  using Epilogue = std::conditional_t<Config::kShuffles, TileShuffle<Config, kSums, kPipelineBytes>,
                                      TileInPlace>;

 public:
  // The workgroup sums one of `splits` runs of whole tiles of a reduction of `depth`.
  __device__ BlockGemm(const Product& product, const Workgroup& workgroup, index_t depth,
                       index_t splits)
      : product_(product), workgroup_(workgroup) {
    const uint32_t all = steps_over(depth);
    const index_t own = splits == 1 ? all : (all + splits - 1) / splits;
    begin_ = ck::min(workgroup.split * own * Shape::kK, depth);
    end_ = ck::min(begin_ + own * Shape::kK, depth);
  }

  __device__ index_t begin() const { return begin_; }
  __device__ index_t end() const { return end_; }

  // Calls store(row, column, sums) for each vector of this workgroup's tile, in fp32.
  // Bytes come with a `scaling`, which has A's flips and makes that tile of their sums.
  __device__ void run(const Element* a, const auto& a_matrix, const Element* b,
                      const auto& b_matrix, const auto& store, const auto&... scaling) const {
    __shared__ __align__(16) char lds[ck::max(kPipelineBytes, Epilogue::kLdsBytes)];

    const auto a_window =
        window<kA, Shape::kM>(a, a_matrix, workgroup_.first_row, scaling.flips...);
    const auto b_window = window<kB, Shape::kN>(b, b_matrix, workgroup_.first_column);
    const index_t steps = ck::amd_wave_read_first_lane(steps_over(end_ - begin_));
    const auto tile = [&] {
      if constexpr (kDoubleLds) {
        return Pipeline{}(a_window, b_window, steps + steps % 2, lds, lds + kBufferBytes);
      } else if constexpr (Config::kPipeline == PipelineKind::compv3) {
        // Its hot loop would multiply a second tile, of zeros. Given an `else`, LLVM may put the
        // single step after the loop, and hold that step's addresses in registers all through it.
        decltype(Pipeline{}(a_window, b_window, steps, lds)) sums;
        if (steps <= 1) sums = SingleStep{}(a_window, b_window, 1, lds);
        index_t unknown_steps = steps;
        asm volatile("" : "+s"(unknown_steps));
        if (unknown_steps > 1) sums = Pipeline{}(a_window, b_window, unknown_steps, lds);
        return sums;
      } else {
        return Pipeline{}(a_window, b_window, steps, lds);
      }
    }();
    const auto visit = [&](index_t row, index_t column, auto sums) {
      row += workgroup_.first_row;
      column += workgroup_.first_column;
      if ((!Config::kPadM || row < product_.rows) &&
          (!Config::kPadN || column < product_.columns)) {
        store(row, column, sums);
      }
    };
    if constexpr (sizeof...(scaling)) {
      const auto loads =
          ck::make_tile_window(a_window, Policy::template MakeADramTileDistribution<Problem>());
      Epilogue::for_each_vector(scaling(tile, loads, steps, lds)..., lds, visit);
    } else {
      Epilogue::for_each_vector(tile, lds, visit);
    }
  }

 private:
  __device__ static index_t steps_over(uint32_t depth) {
    return (depth + Shape::kK - 1) / Shape::kK;
  }

  template <Reduction kReduction, index_t kLength, typename Descriptor>
  __device__ auto window(const Element* data, const Descriptor& descriptor, index_t start,
                         auto... flips) const {
    const auto ordered = [](auto free, auto reduced) {
      if constexpr (kReduction == Reduction::second_axis) {
        return ck::make_tuple(free, reduced);
      } else {
        return ck::make_tuple(reduced, free);
      }
    };
    const GlobalMatrix<Element, Descriptor, kReduction, Config::kPadK, kDoubleLds> matrix{
        data, descriptor, end_, flips...};
    const auto origin = ordered(start, begin_);
    return ck::make_tile_window(matrix, ordered(ck::number<kLength>{}, ck::number<Shape::kK>{}),
                                {origin[ck::number<0>{}], origin[ck::number<1>{}]});
  }

  Product product_;
  Workgroup workgroup_;
  index_t begin_, end_;
};

}  // namespace ckconv
