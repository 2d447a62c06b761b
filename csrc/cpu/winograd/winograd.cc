#include "cpu/winograd/winograd.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "cpu/support/tasks.h"

namespace ckconv::cpu {
namespace {

// In floats: the transformed weights that are kept, and one slab of others.
constexpr int64_t kMostKept = 160 << 10, kSlabSize = 64 << 10;
// The transform back amplifies the rounding error of a sum, so each is kept short.
constexpr int64_t kLongestSlab = 96;
static_assert(kLongestSlab <= TileReader::kMostChannels);
// A block's transformed inputs and sums: what the second-level cache holds, and the most.
constexpr int64_t kCachedBlock = 64 << 10, kLargestBlock = 1 << 20;
// The tiles that pay for fetching kept weights, and for transforming others.
constexpr int64_t kTilesToFetch = 24, kTilesToTransform = 66;
// With fewer channels, too many pixels would look small by chance, and be summed again.
constexpr int64_t kLeastColumns = 4;
// Fewer rows leave the multipliers waiting.
constexpr int64_t kLeastTiles = 4;
constexpr int64_t kLeastTaskWork = 1 << 17;

int64_t depth_of(const ConvProblem& problem, const Cut& cut) {
  return cut.pieces() * (problem.in_channels / problem.groups);
}

// Transformed weights are up to four times as large. Fetching them from memory would take longer
// than transforming each slab again, in the cache, when it is needed.
bool keeps_weights(const ConvProblem& problem, const Cut& cut) {
  return cut.points() * depth_of(problem, cut) * problem.out_channels <= kMostKept;
}

int64_t slab_depth(const Cut& cut) {
  const int64_t depth = kSlabSize / (cut.points() * chosen_path().panel_width);
  return std::clamp<int64_t>(depth / kMaxLanes * kMaxLanes, 32, kLongestSlab);
}

// A block stays in the second-level cache, unless it then has too few tiles to pay for its weights.
int64_t block_tiles(const ConvProblem& problem, const Cut& cut) {
  const int64_t depth = depth_of(problem, cut), points = cut.points();
  const int64_t cached = kCachedBlock / (points * (depth + chosen_path().panel_width));
  const int64_t wanted =
      std::max(cached, keeps_weights(problem, cut) ? kTilesToFetch : kTilesToTransform);
  return std::min({wanted, kLargestBlock / (points * depth), kMostTiles}) / kTileRows * kTileRows;
}

// Smaller blocks where the threads would not share the work evenly. Each has `panels` to multiply,
// and pays for their weights again.
int64_t shared_block_tiles(const ConvProblem& problem, const Cut& cut, int64_t tiles,
                           int64_t panels, int64_t threads) {
  const int64_t weights_as_tiles = keeps_weights(problem, cut) ? 2 : 5;
  const auto time_of = [&](int64_t size) {
    return ceil_div(ceil_div(tiles, size) * panels, threads) *
           (std::min(size, tiles) + weights_as_tiles);
  };
  int64_t best = round_up(even_piece(tiles, block_tiles(problem, cut)), kTileRows);
  const int64_t fewest = ceil_div(tiles, best);
  if (threads == 1) return best;
  for (int64_t blocks = fewest; blocks <= fewest + threads; ++blocks) {
    const int64_t size = std::max(ceil_div(tiles, blocks), kLeastTiles);
    if (time_of(size) < time_of(best)) best = size;
  }
  return best;
}

}  // namespace

double Winograd::cost(const ConvProblem& problem, const Geometry& geometry, const Cut& cut) {
  const int64_t block = block_tiles(problem, cut);
  const int64_t lanes = chosen_path().lanes, channels = problem.in_channels / problem.groups;
  const int64_t columns = problem.out_channels / problem.groups;
  if (block == 0 || columns < kLeastColumns || !cut.suits(geometry)) return INFINITY;
  const double vectors = ceil_div(columns, lanes);
  const double tiles = volume(cut.tiles(geometry.out)), points = cut.points();
  const double depth = depth_of(problem, cut), passes = kForms[cut.form].axes;
  const double products = channels < kShortPiece ? points * depth : cut.products() * channels;
  const double slabs = std::ceil(depth / slab_depth(cut));
  // Loads and stores bound the transforms, at about two multiply-adds for each.
  const double inputs =
      cut.pieces() * (ceil_div(channels, lanes) * points * (1 + 3 * passes) + 100);
  const double outputs = vectors * (points * (2 + 2 * passes + 2 * slabs) + 6 * cut.outputs() + 30);
  const bool in_registers = suits_lines(cut, int64_t(tiles)) && channels >= LineProduct::kDepth;
  const double weights = vectors * points * depth *
                         (keeps_weights(problem, cut) ? 1
                          : in_registers              ? 2
                                                      : 5);
  return std::max<double>(tiles, kLeastTiles) * products * vectors + tiles * (inputs + outputs) +
         std::ceil(tiles / block) * weights;
}

bool Winograd::suits_lines(const Cut& cut, int64_t tiles) {
  return chosen_path().multiply_line && cut.form == LineProduct::kForm &&
         tiles <= LineProduct::kMostRows;
}

Winograd::Winograd(const ConvProblem& problem, const Panels& weights, const Cut& cut,
                   const ParallelFor& parallel_for)
    : path_(chosen_path()),
      problem_(problem),
      weights_(weights),
      cut_(cut),
      transforms_(path_.transforms[cut.form]),
      channels_(problem.in_channels / problem.groups),
      panels_(ceil_div(weights.columns(), path_.panel_width)),
      points_(cut.points()),
      pieces_(pieces_of(problem.window, cut)),
      slabs_(slabs_of(cut, pieces_, channels_, slab_depth(cut))) {
  if (!keeps_weights(problem, cut)) return;
  int64_t rows = 0;
  for (const Slab& slab : slabs_) rows += points_ * point_rows(slab);
  transformed_.emplace(problem.groups, rows, weights.columns());
  parallel_for(problem.groups * panels_, [&](int64_t task) {
    const int64_t group = task / panels_, column = task % panels_ * path_.panel_width;
    float* to = transformed_->at(group, column, 0);
    for (const Slab& slab : slabs_) {
      const int64_t stride = point_rows(slab) * weights.stride(column);
      transform_weights(slab, group, column, {to, stride});
      to += points_ * stride;
    }
  });
}

Grid Winograd::taps_of(const Piece& piece, int64_t group, int64_t column, int64_t channel) const {
  const Placement rows = Placement::dense(problem_.window.filter, channels_);
  const auto [d, h, w] = piece.first_tap;
  const auto stride_of = [&](int axis) {
    return cut_.axes[axis].tap_step * rows.strides[axis] * weights_.stride(column);
  };
  return {weights_.at(group, column, rows.line_start(0, d, h) + w * channels_ + channel),
          {stride_of(cut_.grid_axes[0]), stride_of(cut_.grid_axes[1])},
          {0, 0},
          {piece.taps[0], piece.taps[1]}};
}

void Winograd::transform_weights(const Slab& slab, int64_t group, int64_t column,
                                 PointRows to) const {
  const int64_t length = slab.channels * weights_.stride(column);
  for (int64_t piece = 0; piece < slab.pieces; ++piece, to.data += length) {
    transforms_.weights(
        taps_of(pieces_[slab.first_piece + piece], group, column, slab.first_channel), length, to);
  }
}

TensorLookahead Winograd::look_ahead(const Geometry& geometry, const void* x, const Output& output,
                                     const Placement& placement, int64_t steps) const {
  const Window& window = problem_.window;
  const Placement in = Placement::dense(geometry.in, problem_.in_channels);
  int64_t products = 0, x_lead = 0, y_lead = 0;
  for (const Slab& slab : slabs_) products += products_of(slab);
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t reach = (cut_.axes[axis].outputs - 1) * cut_.axes[axis].output_step;
    const int64_t last =
        reach * window.strides[axis] + window.span(axis) - 1 - geometry.pads_begin[axis];
    x_lead += std::clamp<int64_t>(last, 0, geometry.in[axis]) * in.strides[axis];
    y_lead += reach * placement.strides[axis];
  }
  const int64_t size = size_of(problem_.dtype), y_size = geometry.batch * placement.image_stride;
  TensorLookahead tensors(steps, products);
  tensors.add(x, geometry.batch * in.image_stride * size, x_lead * size);
  tensors.add(output.y, y_size * size, y_lead * size);
  if (output.residual) tensors.add(output.residual, y_size * size, y_lead * size);
  return tensors;
}

void Winograd::run(const Geometry& geometry, const void* x,
                   const std::optional<DirectFilters::Sums>& direct_sums, const Output& output,
                   const Placement& placement, const ParallelFor& parallel_for) const {
  static std::atomic<uint64_t> runs = 0;
  const int64_t tiles = geometry.batch * volume(cut_.tiles(geometry.out));
  const int64_t work = tiles * points_ * depth_of(problem_, cut_) * problem_.out_channels;
  const int64_t wanted = std::clamp<int64_t>(work / kLeastTaskWork, 1, 2 * kEnoughTasks);
  const int64_t size = shared_block_tiles(problem_, cut_, tiles, problem_.groups * panels_,
                                          std::min(threads_seen(), wanted));
  const int64_t steps = ceil_div(tiles * problem_.groups * panels_, size);
  const Run run{++runs,      geometry, x,
                direct_sums, output,   placement,
                tiles,       size,     look_ahead(geometry, x, output, placement, steps)};

  const int64_t blocks = ceil_div(tiles, size) * problem_.groups;
  const int64_t across = std::min(panels_, ceil_div(wanted, blocks));
  const auto task = [&](int64_t index) {
    const int64_t part = index % across;
    run_task(run, index / across, panels_ * part / across, panels_ * (part + 1) / across);
  };
  run_tasks(parallel_for, blocks * across, std::cref(task));
}

}  // namespace ckconv::cpu
