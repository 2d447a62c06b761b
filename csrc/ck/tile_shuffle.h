// Regroups a tile of sums into vectors that can be stored.
#pragma once

#include "ck/arguments.h"

namespace ckconv {

template <typename T, index_t kSize>
struct alignas(sizeof(T) * kSize < 16 ? sizeof(T) * kSize : 16) Vector {
  T lanes[kSize];
};

// Matrix instructions leave a row of the result spread over lanes. This passes the tile through
// LDS, a band of rows at a time, so that each lane gets neighbouring columns to store at once.
template <typename Config>
struct TileShuffle {
  static constexpr index_t kRows = Config::Tile::at(0);
  static constexpr index_t kColumns = Config::Tile::at(1);
  static constexpr index_t kBandRows = Config::Waves::at(0) * Config::WarpTile::at(0);
  static constexpr index_t kLdsBytes = kBandRows * kColumns * sizeof(float);
  using Sums = Vector<float, Config::kVectorC>;

  // Calls visit(row, column, sums) once for each vector of the tile.
  __device__ static void for_each_vector(const auto& tile, void* lds, const auto& visit) {
    constexpr index_t kPerRow = kColumns / Config::kVectorC;
    ck::static_for<0, kRows / kBandRows, 1>{}([&](auto band) {
      ck::block_sync_lds();
      write_band<band>(tile, static_cast<float*>(lds));
      ck::block_sync_lds();
      for (index_t i = threadIdx.x; i < kBandRows * kPerRow; i += Config::kThreads) {
        visit(band * kBandRows + i / kPerRow, i % kPerRow * Config::kVectorC,
              static_cast<const Sums*>(lds)[i]);
      }
    });
  }

 private:
  template <index_t kBand, typename Tile>
  __device__ static void write_band(const Tile& tile, float* lds) {
    constexpr auto spans = Tile::get_distributed_spans();
    ck::sweep_tile_span(spans[ck::number<0>{}], [&](auto m) {
      // The outermost index of a lane's rows counts the bands.
      if constexpr (decltype(m)::Impl::at(0) == kBand) {
        ck::sweep_tile_span(spans[ck::number<1>{}], [&](auto n) {
          constexpr auto element = ck::make_tuple(m, n);
          const auto position =
              ck::get_x_indices_from_distributed_indices(tile.get_tile_distribution(), element);
          const index_t row = position[ck::number<0>{}] - kBand * kBandRows;
          lds[row * kColumns + position[ck::number<1>{}]] = tile[element];
        });
      }
    });
  }
};

// CK's default epilogue: each lane stores the sums that it holds, one by one and with no LDS.
struct TileInPlace {
  static constexpr index_t kLdsBytes = 0;

  template <typename Tile>
  __device__ static void for_each_vector(const Tile& tile, void*, const auto& visit) {
    constexpr auto spans = Tile::get_distributed_spans();
    ck::sweep_tile_span(spans[ck::number<0>{}], [&](auto m) {
      ck::sweep_tile_span(spans[ck::number<1>{}], [&](auto n) {
        constexpr auto element = ck::make_tuple(m, n);
        const auto position =
            ck::get_x_indices_from_distributed_indices(tile.get_tile_distribution(), element);
        visit(position[ck::number<0>{}], position[ck::number<1>{}],
              Vector<float, 1>{tile[element]});
      });
    });
  }
};

}  // namespace ckconv
