#include "cpu/winograd/gradient.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "cpu/conv/operands.h"
#include "cpu/conv/pixel_sum.h"
#include "cpu/support/tasks.h"
#include "cpu/winograd/gradient_structure.h"
#include "cpu/winograd/lookahead.h"
#include "cpu/winograd/tiling.h"

namespace ckconv::cpu {
namespace {

// A box's filters and channels. Each box transforms its own, so a small one costs more.
constexpr int64_t kMostFilters = 128, kMostChannels = 128, kLeastFilters = 64, kLeastChannels = 32;
constexpr int64_t kMostBoxSize = 1 << 19;
constexpr int64_t kBlockTiles = 72, kLeastPieceTiles = 48;
// Fewer leave too few channels to tell a dwarfed tap from a chance.
constexpr int64_t kFewChannels = 8;
// Well above the rounding error that a block of tiles leaves, as a share of its largest product.
constexpr float kNoiseShare = 0x1p-17f;

// In multiply-adds of a vector.
double cost_of(const ConvProblem& problem, const Geometry& geometry, const Cut& cut) {
  const double tiles = geometry.batch * volume(cut.tiles(geometry.out)), points = cut.points();
  const double filters = problem.out_channels, pieces = cut.pieces();
  const double vectors = ceil_div(problem.in_channels, chosen_path().lanes);
  const double transform = points * (2 + 3 * kForms[cut.form].axes) + 50;
  const double inputs = pieces * vectors * std::ceil(filters / kLeastFilters) * transform;
  const double gradients =
      filters / chosen_path().lanes * ceil_div(problem.in_channels, kLeastFilters) * transform;
  return tiles * (cut.products() * vectors * filters + inputs + gradients) +
         std::ceil(tiles / kBlockTiles) * pieces * vectors * filters * transform;
}

std::optional<Cut> cheapest_cut(const ConvProblem& problem, const Geometry& geometry) {
  std::optional<Cut> best;
  const int64_t taps = volume(problem.window.filter);
  if (taps == 1 || problem.groups > 1 || problem.in_channels < kFewChannels) return best;
  if (taps * kMostChannels * kTileRows > kMostBoxSize) return best;
  double least = double(geometry.batch * volume(geometry.out)) * problem.out_channels *
                 ceil_div(problem.filter_size(), chosen_path().lanes);
  for (int form = 0; form < kFormCount; ++form) {
    const std::optional<Cut> cut = Cut::of(problem.window, form);
    if (!kForms[form].sums_gradients || !cut || !cut->suits(geometry)) continue;
    const double cost = cost_of(problem, geometry, *cut);
    if (cost < least) best = cut, least = cost;
  }
  return best;
}

// The cut whose tiles' inputs are the outputs of another's.
Cut over_outputs(Cut cut) {
  for (AxisCut& axis : cut.axes) axis.taps = 1, axis.input_step = axis.output_step;
  return cut;
}

// dW is taken as [filters x taps][channels], and a tile as a pixel.
class WinogradGradient {
 public:
  WinogradGradient(const ConvProblem& problem, const Geometry& geometry, const Cut& cut,
                   const void* dy, const void* x)
      : path_(chosen_path()),
        problem_(problem),
        geometry_(geometry),
        cut_(cut),
        transforms_(path_.transforms[cut.form]),
        taps_(volume(problem.window.filter)),
        pieces_(pieces_of(problem.window, cut)),
        x_(problem, geometry, cut, x),
        dy_problem_{problem.dtype, problem.out_channels, problem.out_channels, 1, {}, {}},
        dy_geometry_{geometry.batch, geometry.out, geometry.out, {}},
        dy_cut_(over_outputs(cut)),
        dy_(dy_problem_, dy_geometry_, dy_cut_, dy),
        largest_products_(problem.out_channels) {}

  PixelSum sum() {
    const int64_t tiles = geometry_.batch * volume(cut_.tiles(geometry_.out));
    int64_t filters = kMostFilters, channels = kMostChannels;
    const auto too_few_tasks = [&] {
      return ceil_div(problem_.out_channels, filters) * ceil_div(problem_.in_channels, channels) *
                 std::max<int64_t>(tiles / kLeastPieceTiles, 1) <
             kEnoughTasks / 2;
    };
    while (channels > std::max(kLeastChannels, path_.panel_width) && too_few_tasks()) channels /= 2;
    if (too_few_tasks()) filters = kLeastFilters;
    channels = round_up(even_piece(problem_.in_channels, channels), path_.panel_width);
    filters = even_piece(problem_.out_channels, std::min(filters, kMostBoxSize / taps_ / channels));
    const int64_t rows = apart(kBlockTiles * apart(filters)) +
                         apart(kBlockTiles * path_.panel_width) +
                         apart(filters * path_.panel_width);
    return {.rows = problem_.out_channels * taps_,
            .columns = problem_.in_channels,
            .pixels = tiles,
            .box_rows = filters * taps_,
            .box_columns = channels,
            .stretch = 32 * kBlockTiles,
            .scratch_size = cut_.points() * rows + TileReader::kStageSize,
            .stored_transposed = false,
            .add = [this](const SumPart& part) { add(part); },
            .least_pixels = kLeastPieceTiles};
  }

  // As for a tile of outputs: each tap of a filter needs a channel that its products do not dwarf.
  bool is_trusted(const void* dw) const {
    const int64_t channels = problem_.in_channels;
    for (int64_t row = 0; row < problem_.out_channels * taps_; ++row) {
      const float largest = std::bit_cast<float>(largest_products_[row / taps_].load());
      if (!(largest < kMostProduct)) return false;
      bool is_seen = false;
      for (int64_t first = 0; first < channels && !is_seen; first += kMaxLanes) {
        float values[kMaxLanes];
        const int64_t count = std::min(kMaxLanes, channels - first);
        path_.widen(problem_.dtype, element(dw, problem_.dtype, row * channels + first), values,
                    count);
        is_seen = std::any_of(values, values + count, [&](float value) {
          return std::abs(value) >= largest * kLeastShare;
        });
      }
      if (!is_seen) return false;
    }
    return true;
  }

  // For each filter, the size below which a sum may be rounding error alone.
  std::vector<float> noise() const {
    const int64_t blocks =
        ceil_div(geometry_.batch * volume(cut_.tiles(geometry_.out)), kBlockTiles);
    std::vector<float> sizes;
    for (const uint32_t bits : largest_products_)
      sizes.push_back(std::bit_cast<float>(bits) * kNoiseShare * blocks);
    return sizes;
  }

 private:
  // A block of tiles, and the room for its transforms.
  struct Block {
    std::span<const Tile> tiles;
    int64_t filters;
    PointRows gradients;  // [point][tile][apart(filters)]
    PointRows inputs;     // [point][tile][a panel]
    PointRows products;   // [point][filter][a panel]
    float* stage;
  };

  void add(const SumPart& part) {
    const int64_t first_filter = part.row / taps_, filters = part.rows / taps_;
    const int64_t size = even_piece(part.end_pixel - part.first_pixel, kBlockTiles);
    float* room = part.scratch;
    const auto take = [&](int64_t floats) {
      return PointRows{std::exchange(room, room + cut_.points() * apart(floats)), apart(floats)};
    };
    Block block{{},
                filters,
                take(size * apart(filters)),
                take(size * path_.panel_width),
                take(filters * path_.panel_width),
                room};
    Tile tiles[kBlockTiles];
    float largest[kMostFilters] = {};
    for (int64_t first = part.first_pixel; first < part.end_pixel; first += size) {
      block.tiles = {tiles, size_t(std::min(size, part.end_pixel - first))};
      list_tiles(cut_, geometry_.out, first, std::ssize(block.tiles), tiles);
      PointRows to = block.gradients;
      for (const Tile& tile : block.tiles) {
        transforms_.gradients(dy_.read(tile, {}, first_filter, filters, block.stage), filters, to);
        to.data += apart(filters);
      }
      for (const Piece& piece : pieces_) {
        for (int64_t column = 0; column < part.columns; column += path_.panel_width) {
          const int64_t columns = std::min(path_.panel_width, part.columns - column);
          multiply(block, piece, part.column + column, columns);
          add_taps(block, piece, part.sums + column, part.stride, columns, largest);
        }
      }
    }
    for (int64_t filter = 0; filter < filters; ++filter) {
      std::atomic<uint32_t>& shared = largest_products_[first_filter + filter];
      const uint32_t bits = std::bit_cast<uint32_t>(largest[filter]);
      for (uint32_t seen = shared; seen < bits && !shared.compare_exchange_weak(seen, bits);) {
      }
    }
  }

  void multiply(const Block& block, const Piece& piece, int64_t channel, int64_t columns) const {
    const int64_t width = round_up(columns, path_.lanes);
    PointRows to = block.inputs;
    for (const Tile& tile : block.tiles) {
      transforms_.inputs(x_.read(tile, piece, channel, columns, block.stage), columns, to);
      to.data += width;
    }
    PointProduct product{};
    product.a_stride = 1;
    product.a_step = apart(block.filters);
    product.rows = block.filters;
    product.depth = std::ssize(block.tiles);
    product.columns = columns;
    const uint64_t unused = zero_points(cut_, piece);
    for (int64_t point = 0; point < cut_.points(); ++point) {
      const int64_t next = point + 1 < cut_.points() ? point + 1 : 0;
      product.a = block.gradients.at(point);
      product.b = block.inputs.at(point);
      product.sums = block.products.at(point);
      product.ahead[0] = bytes_of(block.gradients.at(next), block.gradients.stride);
      product.ahead[1] = bytes_of(block.inputs.at(next), block.inputs.stride);
      if (unused >> point & 1) {
        std::fill_n(product.sums, block.filters * width, 0.0f);
      } else {
        path_.multiply_point(product);
      }
    }
  }

  void add_taps(const Block& block, const Piece& piece, float* sums, int64_t stride,
                int64_t columns, float* largest) const {
    const Placement taps = Placement::dense(problem_.window.filter, stride);
    const auto [d, h, w] = piece.first_tap;
    const auto step_of = [&](int axis) { return cut_.axes[axis].tap_step * taps.strides[axis]; };
    TapSums to{sums + taps.line_start(0, d, h) + w * stride,
               {step_of(cut_.grid_axes[0]), step_of(cut_.grid_axes[1])},
               {piece.taps[0], piece.taps[1]}};
    PointRows from = block.products;
    const int64_t width = round_up(columns, path_.lanes);
    for (int64_t filter = 0; filter < block.filters; ++filter) {
      largest[filter] = transforms_.add_taps(from, columns, to, largest[filter]);
      from.data += width;
      to.data += taps.image_stride;
    }
  }

  const VectorPath& path_;
  const ConvProblem& problem_;
  const Geometry& geometry_;
  const Cut& cut_;
  const Transforms& transforms_;
  int64_t taps_;
  std::vector<Piece> pieces_;
  TileReader x_;
  ConvProblem dy_problem_;
  Geometry dy_geometry_;
  Cut dy_cut_;
  TileReader dy_;
  // The bits of each filter's, among which a NaN is the largest.
  std::vector<std::atomic<uint32_t>> largest_products_;
};

}  // namespace

bool try_winograd_gradient(const ConvProblem& problem, const Geometry& geometry, const void* dy,
                           const void* x, void* dw, const ParallelFor& parallel_for) {
  const std::optional<Cut> cut = cheapest_cut(problem, geometry);
  const GradientOperands operands{problem, geometry, dy, x};
  if (!cut || has_structure(operands, parallel_for)) return false;
  WinogradGradient gradient(problem, geometry, *cut, dy, x);
  sum_over_pixels(gradient.sum(), problem.dtype, dw, parallel_for);
  return gradient.is_trusted(dw) &&
         restore_signs_and_zeros(operands, gradient.noise(), dw, parallel_for);
}

}  // namespace ckconv::cpu
