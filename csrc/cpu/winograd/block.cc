// One task of a Winograd convolution.
#include <algorithm>
#include <memory>

#include "cpu/conv/fused_epilogue.h"
#include "cpu/winograd/direct_pixels.h"
#include "cpu/winograd/winograd.h"

namespace ckconv::cpu {
namespace {

// Pixels are finished this many at a time, from the first-level cache.
constexpr int64_t kFinishedTogether = 64;

// What a thread keeps from task to task.
struct Workspace {
  // The block whose transformed inputs are here.
  uint64_t run = 0;
  int64_t block = 0;
  Tile tiles[kMostTiles];
  int64_t first_pixels[kMostTiles + 1];
  int64_t offsets[kMostTiles * kMostTileOutputs];  // Of each pixel in y.
  GrowingFloats floats;
  alignas(kAlignment) float stage[TileReader::kStageSize] = {};
  alignas(kAlignment) float outputs[(kFinishedTogether + kMostTileOutputs) * kMaxPanelWidth];
};

}  // namespace

// One block of tiles, in one group.
class Winograd::Block {
 public:
  Block(const Winograd& plan, const Run& run, int64_t group, int64_t tiles, Workspace& workspace)
      : plan_(plan),
        path_(plan.path_),
        run_(run),
        group_(group),
        tiles_(tiles),
        workspace_(workspace) {
    int64_t inputs = 0;
    for (const Slab& slab : plan.slabs_) inputs += input_stride(slab);
    const int64_t sums = apart(tiles * path_.panel_width);
    const int64_t slab = (plan.slabs_.front().depth() + 1) * path_.panel_width;
    inputs_ = workspace.floats.at_least(plan.points_ * (inputs + sums + slab));
    sums_ = {inputs_ + plan.points_ * inputs, sums};
    slab_ = sums_.data + plan.points_ * sums;
  }

  void transform_inputs(int64_t first_tile) const {
    list_tiles(plan_.cut_, run_.geometry.out, first_tile, tiles_, workspace_.tiles);
    list_offsets();
    const TileReader reader(plan_.problem_, run_.geometry, plan_.cut_, run_.x);
    for (int64_t tile = 0; tile < tiles_; ++tile) {
      float* start = inputs_;
      for (const Slab& slab : plan_.slabs_) {
        // What a ragged vector spills into the next piece is overwritten.
        PointRows to{start + tile * tile_stride(slab), input_stride(slab)};
        for (int64_t piece = 0; piece < slab.pieces; ++piece, to.data += slab.channels) {
          const Grid grid = reader.read(
              workspace_.tiles[tile], plan_.pieces_[slab.first_piece + piece],
              group_ * plan_.channels_ + slab.first_channel, slab.channels, workspace_.stage);
          plan_.transforms_.inputs(grid, slab.channels, to);
        }
        start += plan_.points_ * to.stride;
      }
    }
  }

  void multiply(int64_t column, TensorLookahead tensors) const {
    const int64_t width = plan_.weights_.stride(column);
    const std::optional<Panels>& transformed = plan_.transformed_;
    PointProduct product{};
    product.a = inputs_;
    product.b = transformed ? transformed->at(group_, column, 0) : nullptr;
    product.rows = tiles_;
    product.columns = width;
    for (const Slab& slab : plan_.slabs_) {
      const int64_t a_step = input_stride(slab), b_step = point_rows(slab) * width;
      if (multiplies_lines(slab)) {
        multiply_lines(slab, column, product.a);
        product.a += plan_.points_ * a_step;
        continue;
      }
      TapLookahead next;
      if (!transformed) {
        plan_.transform_weights(slab, group_, column, {slab_, b_step});
        product.b = slab_;
        next = weights_after(slab, column, plan_.products_of(slab));
      }
      product.a_stride = tile_stride(slab);
      product.depth = slab.depth();
      product.resume = slab.start > 0;
      for (int64_t point = 0; point < plan_.points_; ++point) {
        if (!(slab.zero_points >> point & 1)) {
          product.sums = sums_.at(point);
          product.ahead[0] = transformed ? bytes_of(product.b + b_step, b_step) : next.advance();
          product.ahead[1] = tensors.advance();
          path_.multiply_point(product);
        }
        product.a += a_step;
        product.b += b_step;
      }
    }
  }

  void finish(int64_t column) const {
    const int64_t width = plan_.weights_.stride(column);
    const int64_t columns = std::min(width, plan_.weights_.columns() - column);
    int64_t done = 0;
    for (int64_t index = 0; index < tiles_; ++index) {
      const Tile& tile = workspace_.tiles[index];
      float* to = workspace_.outputs + (workspace_.first_pixels[index] - done) * width;
      if (!plan_.transforms_.outputs({sums_.data + index * width, sums_.stride}, columns, tile.end,
                                     to)) {
        sum_directly(tile, column, to);
      }
      if (run_.direct_sums) take_direct_sums(tile, column, columns, to);
      const int64_t pixels = workspace_.first_pixels[index + 1] - done;
      if (pixels < kFinishedTogether && index + 1 < tiles_) continue;
      const Rows layout{0, workspace_.offsets + done};
      const int64_t channel = group_ * plan_.weights_.columns() + column;
      if (run_.output.fused) {
        run_.output.fused->finish({DType::f32, workspace_.outputs, {width, nullptr}, false},
                                  {0, layout, pixels, channel, columns});
      } else {
        path_.finish_panel(workspace_.outputs, pixels, layout.offsets, channel, columns,
                           run_.output);
      }
      done += pixels;
    }
  }

 private:
  bool multiplies_lines(const Slab& slab) const {
    return !plan_.transformed_ && suits_lines(plan_.cut_, tiles_) &&
           slab.channels == LineProduct::kDepth && !slab.zero_points;
  }

  void multiply_lines(const Slab& slab, int64_t column, const float* inputs) const {
    const Grid taps =
        plan_.taps_of(plan_.pieces_[slab.first_piece], group_, column, slab.first_channel);
    const int64_t width = plan_.weights_.stride(column);
    TapLookahead next = weights_after(slab, column, LineProduct::kPoints * width / path_.lanes);
    for (int64_t lane = 0; lane < width; lane += path_.lanes) {
      for (int line = 0; line < LineProduct::kPoints; ++line) {
        const int64_t point = line * LineProduct::kPoints;
        path_.multiply_line({.line = line,
                             .a = inputs + point * LineProduct::kPointStride,
                             .rows = tiles_,
                             .taps = taps.data + lane,
                             .tap_strides = {taps.strides[0], taps.strides[1]},
                             .width = width,
                             .sums = {sums_.at(point) + lane, sums_.stride},
                             .resume = slab.start > 0,
                             .ahead = next.advance()});
      }
    }
  }

  TapLookahead weights_after(const Slab& slab, int64_t column, int64_t products) const {
    const bool is_last = &slab == &plan_.slabs_.back();
    const Slab& next = is_last ? plan_.slabs_.front() : (&slab)[1];
    if (is_last) column += path_.panel_width;
    if (column >= plan_.weights_.columns()) column = 0;
    return {plan_.taps_of(plan_.pieces_[next.first_piece], group_, column, next.first_channel),
            next.channels * plan_.weights_.stride(column), products};
  }

  // Transformed inputs are [slab][point][tile][depth], in the order in which they are read.
  int64_t tile_stride(const Slab& slab) const {
    const int64_t lanes = path_.lanes;
    return slab.depth() - slab.channels + ((slab.channels + lanes - 1) & -lanes);
  }
  int64_t input_stride(const Slab& slab) const {
    static_assert(apart(LineProduct::kMostRows * LineProduct::kDepth) == LineProduct::kPointStride);
    return apart(std::max<int64_t>(tiles_, LineProduct::kMostRows) * tile_stride(slab));
  }

  void list_offsets() const {
    const Placement& placement = run_.placement;
    const auto step_of = [&](int axis) {
      return plan_.cut_.axes[axis].output_step * placement.strides[axis];
    };
    const int64_t outer = step_of(plan_.cut_.grid_axes[0]),
                  inner = step_of(plan_.cut_.grid_axes[1]);
    int64_t pixel = 0;
    for (int64_t index = 0; index < tiles_; ++index) {
      const auto [image, origin, end] = workspace_.tiles[index];
      const int64_t start =
          placement.line_start(image, origin[0], origin[1]) + origin[2] * placement.strides[2];
      workspace_.first_pixels[index] = pixel;
      for (int i = 0; i < end[0]; ++i) {
        for (int j = 0; j < end[1]; ++j)
          workspace_.offsets[pixel++] = start + i * outer + j * inner;
      }
    }
    workspace_.first_pixels[tiles_] = pixel;
  }

  std::span<const Dims> list_pixels(const Tile& tile, Dims (&pixels)[kMostTileOutputs]) const {
    const auto [outer, inner] = plan_.cut_.grid_axes;
    size_t count = 0;
    for (int i = 0; i < tile.end[0]; ++i) {
      for (int j = 0; j < tile.end[1]; ++j) {
        Dims& pixel = pixels[count++] = tile.origin;
        pixel[outer] += i * plan_.cut_.axes[outer].output_step;
        pixel[inner] += j * plan_.cut_.axes[inner].output_step;
      }
    }
    return {pixels, count};
  }

  void take_direct_sums(const Tile& tile, int64_t column, int64_t columns, float* to) const {
    const Placement numbers = Placement::dense(run_.geometry.out, 1);
    Dims pixels[kMostTileOutputs];
    for (const auto& [d, h, w] : list_pixels(tile, pixels)) {
      run_.direct_sums->replace(numbers.line_start(tile.image, d, h) + w, group_, column, columns,
                                to);
      to += plan_.weights_.stride(column);
    }
  }

  void sum_directly(const Tile& tile, int64_t column, float* to) const {
    Dims pixels[kMostTileOutputs];
    sum_pixels({plan_.problem_, run_.geometry, plan_.weights_, run_.x, tile.image, group_, column},
               list_pixels(tile, pixels), to);
  }

  const Winograd& plan_;
  const VectorPath& path_;
  const Run& run_;
  int64_t group_;
  int64_t tiles_;
  Workspace& workspace_;
  float* inputs_;
  PointRows sums_;  // [point][tile][the panel's width]
  float* slab_;
};

void Winograd::run_task(const Run& run, int64_t block, int64_t first_panel,
                        int64_t end_panel) const {
  thread_local std::unique_ptr<Workspace> workspace;
  if (!workspace) workspace.reset(new Workspace);
  const int64_t first_tile = block / problem_.groups * run.block_tiles;
  const Block tiles(*this, run, block % problem_.groups,
                    std::min(run.block_tiles, run.tiles - first_tile), *workspace);
  // A thread mostly takes neighbouring tasks, so cutting a block finely costs few threads little.
  if (workspace->run != run.number || workspace->block != block) {
    tiles.transform_inputs(first_tile);
    workspace->run = run.number;
    workspace->block = block;
  }
  for (int64_t panel = first_panel; panel < end_panel; ++panel) {
    tiles.multiply(panel * path_.panel_width, run.tensors.at((block + 1) * panels_ + panel));
    tiles.finish(panel * path_.panel_width);
  }
}

}  // namespace ckconv::cpu
