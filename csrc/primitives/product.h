// The core of every tiled product: a workgroup sums one tile of the result, a step of the depth at
// a time. While it multiplies one step, the loads of the next are in flight.
#pragma once

#include "primitives/conv_geometry.h"
#include "primitives/tile_sums.h"
#include "primitives/zero_points.h"

namespace ckconv::primitives {

// A part of the depth.
template <typename Index>
struct Span {
  Index begin, end;
};

template <Type kType, int kRows, int kColumns, int kStepBytes>
class Product {
 public:
  static constexpr int kDepth = kStepBytes / sizeof(Bits<kStaged<kType>>);
  using RowShare = Share<kType, kRows, kDepth>;
  using ColumnShare = Share<kType, kColumns, kDepth>;

  // A large tile has no registers left for single loads. Its launch asks for the alignment.
  static constexpr bool kNeedsVectors = kRows * kColumns > 64 * 64;

  __device__ explicit Product(const Coding<kType>& coding = {}) : coding_(coding) {}

  // The whole steps of the split that is the grid's y.
  __device__ static Span<uint32_t> own_split(uint32_t depth, uint32_t splits) {
    uint32_t steps = ceil_div<uint32_t>(depth, kDepth) + splits - 1;
    split_off(steps, splits);
    const uint32_t begin = workgroup_y() * steps * kDepth;
    return {begin, lesser(begin + steps * kDepth, depth)};
  }

  // Calls fetch(rows, columns, first of the depth, in_vectors) for each step in turn. Vectors have
  // a loop of their own, which single loads would crowd out of its registers.
  template <typename Index, typename Fetch>
  __device__ void sum(Span<Index> span, bool turns_rows, bool turns_columns, bool in_vectors,
                      const Fetch& fetch) {
    if (span.begin >= span.end) return;
    if (kNeedsVectors || in_vectors) return sum<true>(span, turns_rows, turns_columns, fetch);
    sum<false>(span, turns_rows, turns_columns, fetch);
  }

  // Calls store(row, column, lanes) for the sums before `rows` and `columns`, which may lie past
  // the tile. Vectors have eight lanes.
  template <typename Store>
  __device__ void store(int64_t rows, int64_t columns, bool in_vectors, const Store& store) {
    const int own_rows = lesser<int64_t>(rows, kRows);
    const int own_columns = lesser<int64_t>(columns, kColumns);
    zero_points_.share(coding_);
#pragma unroll 1
    for (int band = 0; band < kRows / kBandRows; ++band) {
      const int top = band * kBandRows;
      if (top >= own_rows) break;
      if (band > 0) synchronize();
      shared().band.take(sums_);
      sums_.template drop<kBandRows>();
      synchronize();
      shared().band.deal(lesser(own_rows - top, kBandRows), own_columns, in_vectors,
                         [&](int row, int column, auto lanes) {
                           store(top + row, column,
                                 zero_points_.taken_off(coding_, top + row, column, lanes));
                         });
    }
  }

 private:
  static constexpr int kBandRows = lesser(kRows, 4096 / kColumns);

  struct Step {
    typename RowShare::Tile rows;
    typename ColumnShare::Tile columns;
  };

  union Shared {
    Step steps[kStepBuffers];
    Band<kBandRows, kColumns, Sum<kType>> band;
  };

  __device__ static Shared& shared() {
    __shared__ Shared memory;
    return memory;
  }

  template <bool kInVectors, typename Index, typename Fetch>
  __device__ void sum(Span<Index> span, bool turns_rows, bool turns_columns, const Fetch& fetch) {
    RowShare rows;
    ColumnShare columns;
    fetch(rows, columns, span.begin, kInVectors);
    int buffer = 0;
#pragma unroll 1
    for (Index first = span.begin; first < span.end; first += kDepth) {
      auto& step = shared().steps[buffer];
      rows.put(step.rows.at, turns_rows, [&](const auto& x) { return coding_.staged_x(x); });
      columns.put(step.columns.at, turns_columns,
                  [&](const auto& w) { return coding_.staged_w(w); });
      synchronize();
      if (first + kDepth < span.end) fetch(rows, columns, first + kDepth, kInVectors);
      sums_.template add<kDepth>(step.rows.at, RowShare::kStride, step.columns.at,
                                 ColumnShare::kStride, lesser<Index>(span.end - first, kDepth));
      zero_points_.add(coding_, step.rows.at, step.columns.at, RowShare::kStride);
      buffer = kStepBuffers - 1 - buffer;
      if constexpr (kStepBuffers == 1) synchronize();
    }
    if constexpr (kStepBuffers > 1) synchronize();
  }

  Coding<kType> coding_;
  ZeroPoints<kType, kRows, kColumns, kDepth> zero_points_;
  TileSums<kStaged<kType>, kRows, kColumns> sums_;
};

}  // namespace ckconv::primitives
