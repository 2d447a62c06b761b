// A matrix product of dense fp32 rows. A few rows meet every panel in turn, so x is read and y is
// written in order, and a tile costs little beyond its multiplications.
#pragma once

#include "cpu/support/vector_path.h"
#include "cpu/vector/math.h"
#include "cpu/vector/multiply.h"
#include "cpu/vector/simd.h"

namespace ckconv::cpu {
namespace {

// The rows that meet one panel after another. With a long reduction, few stay in the cache.
constexpr int64_t kLowBand = 4 * kTileRows, kHighBand = 8 * kTileRows;
// Fewer rows than this join the band before them.
constexpr int64_t kShortBand = 2 * kTileRows;
// A longer reduction is cut into pieces.
constexpr int64_t kLongDepth = 256;

// A panel, and some rows that are to meet it.
struct Band {
  const float* x;
  int64_t y_offset;  // Of the first row, at the panel's first channel.
  const float* weights;
  const float* bias;
  int64_t last_vector;  // Where it starts in the panel.
  int64_t begin;        // The piece of the reduction that is due.
  int64_t end;
  float* kept;  // The sums of the pieces before it.
  Prefetcher next_x;
  Prefetcher next_weights;
};

template <int Rows, int Vectors>
CKCONV_INLINE void pointwise_tile(const PointwiseBlock& block, Band& band) {
  const int64_t depth = block.depth, stride = block.y_stride, last = band.last_vector;
  const auto each = [&](auto* row, auto body) {
    CKCONV_UNROLL for (int r = 0; r < Rows; ++r, row += stride) {
      keep_in_register(row);
      CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) {
        body(r, v, row + (v + 1 < Vectors ? v * kLanes : last));
      }
    }
  };
  const auto fetch_next_panel = [&](int, int v, const float* at) {
    if (v * kLanes % kLineFloats == 0) prefetch(at, kTileVectors * sizeof(Vec));
  };
  float* y = static_cast<float*>(block.output.y) + band.y_offset;
  const auto* residual = static_cast<const float*>(block.output.residual);
  if (band.end == depth) {
    each(y, fetch_next_panel);
    if (residual) each(residual + band.y_offset, fetch_next_panel);
  }

  Vec sums[Rows][Vectors];
  CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) {
    const Vec bias = band.bias ? load(band.bias + (v + 1 < Vectors ? v * kLanes : last)) : Vec{};
    CKCONV_UNROLL for (int r = 0; r < Rows; ++r) sums[r][v] = bias;
  }
  // Counted from the rows' ends, so that one index serves all and ends at zero.
  const float* ends[Rows];
  CKCONV_UNROLL for (int r = 0; r < Rows; ++r) ends[r] = band.x + r * depth + band.end;
  const float* weights = band.weights;
  const auto step = [&](int64_t k) {
    add_step([&](int r) { return ends[r][k]; }, weights, sums);
    weights += Vectors * kLanes;
  };
  Prefetcher next_x = band.next_x, next_weights = band.next_weights;
  int64_t k = band.begin - band.end;
  CKCONV_ROLLED for (; k % kStepsTogether != 0; ++k) step(k);
  for (; k != 0; k += kStepsTogether) {
    keep_in_register(k);
    next_x.advance();
    next_weights.advance();
    CKCONV_UNROLL for (int i = 0; i < kStepsTogether; ++i) step(k + i);
  }
  band.next_x.address = next_x.address;
  band.next_weights.address = next_weights.address;

  if (band.begin > 0) add_kept_sums(sums, band.kept);
  if (band.end < depth) return keep_sums(sums, band.kept);
  if (residual) {
    each(residual + band.y_offset, [&](int r, int v, const float* z) { sums[r][v] += load(z); });
  }
  if (block.output.clamp_min != -kInfinity) {
    const Vec low = splat(block.output.clamp_min);
    CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
      CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = at_least(sums[r][v], low);
    }
  }
  if (block.output.clamp_max != kInfinity) {
    const Vec high = splat(block.output.clamp_max);
    CKCONV_UNROLL for (int r = 0; r < Rows; ++r) {
      CKCONV_UNROLL for (int v = 0; v < Vectors; ++v) sums[r][v] = at_most(sums[r][v], high);
    }
  }
  each(y, [&](int r, int v, float* to) { store(to, sums[r][v]); });
}

// Covers the rows with this many tiles of near-equal height, as a low one would wait for its sums.
template <int Rows, int Vectors>
__attribute__((noinline, flatten)) void pointwise_tiles(const PointwiseBlock& block, Band& band,
                                                        int64_t rows, int64_t tiles) {
  for (; tiles > 0 && rows > (Rows - 1) * tiles; rows -= Rows, --tiles) {
    pointwise_tile<Rows, Vectors>(block, band);
    band.x += Rows * block.depth;
    band.y_offset += Rows * block.y_stride;
    if (band.kept) band.kept += Rows * Vectors * kLanes;
  }
  if constexpr (Rows > 1) {
    if (tiles > 0) pointwise_tiles<Rows - 1, Vectors>(block, band, rows, tiles);
  }
}

template <int Vectors = kTileVectors + 1>
CKCONV_INLINE void pointwise_panel(const PointwiseBlock& block, Band& band, int64_t rows,
                                   int64_t width) {
  if constexpr (Vectors > 1) {
    if (width <= (Vectors - 1) * kLanes)
      return pointwise_panel<Vectors - 1>(block, band, rows, width);
  }
  constexpr int kRows = Vectors > kTileVectors ? 4 : kTileRows;
  pointwise_tiles<kRows, Vectors>(block, band, rows, (rows + kRows - 1) / kRows);
}

void pointwise(const PointwiseBlock& block) {
  const int64_t height = block.depth > kLongDepth ? kLowBand : kHighBand;
  const int64_t pieces = (block.depth + kLongDepth - 1) / kLongDepth;
  const int64_t piece = ((block.depth + pieces - 1) / pieces + kLineFloats - 1) & -kLineFloats;
  alignas(kCacheLine) float kept[(kLowBand + kShortBand) * (kTileVectors + 1) * kLanes];
  constexpr int64_t kWidth = kTileVectors * kLanes;
  const int64_t panels = (block.channels + kWidth - 1) / kWidth;
  // Each prefetcher advances once in four steps of a tile.
  const int64_t per_band = panels * (height / kTileRows) * (block.depth / 4) + 1;
  const auto prefetcher = [](const float* start, int64_t floats, int64_t times) {
    const int64_t step = smaller((floats * int64_t(sizeof(float)) + times - 1) / times, kCacheLine);
    return Prefetcher{reinterpret_cast<uintptr_t>(start), step};
  };
  Band band;
  band.next_x = prefetcher(nullptr, height * block.depth, per_band);
  band.next_weights =
      prefetcher(block.next_weights, block.next_weights_size, per_band * block.rows / height + 1);
  for (int64_t row = 0, rows = 0; row < block.rows; row += rows) {
    rows = block.rows - row < height + kShortBand ? block.rows - row : height;
    band.next_x.address = reinterpret_cast<uintptr_t>(block.x + (row + rows) * block.depth);
    for (int64_t column = 0, width = 0; column < block.channels; column += width) {
      width = block.channels - column <= kWidth + kLanes ? block.channels - column : kWidth;
      const int64_t channel = block.first_channel + column;
      const int64_t stride = (width + kLanes - 1) & -kLanes;
      band.bias = block.output.bias ? block.output.bias + channel : nullptr;
      band.last_vector = width - kLanes;
      for (band.begin = 0; band.begin < block.depth; band.begin = band.end, band.bias = nullptr) {
        band.end = smaller(band.begin + piece, block.depth);
        band.x = block.x + row * block.depth;
        band.y_offset = block.y_offset + row * block.y_stride + channel;
        band.weights = block.weights + column * block.depth + band.begin * stride;
        band.kept = pieces > 1 ? kept : nullptr;
        pointwise_panel(block, band, rows, width);
      }
    }
  }
}

}  // namespace
}  // namespace ckconv::cpu
