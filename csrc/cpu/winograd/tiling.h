// How a Winograd form covers a convolution.
//
// The filter is cut into pieces that the form takes: by stride phase, by length, and tap by tap
// along the axes that it leaves alone. The pieces share a tile's points, so they only lengthen the
// reduction. Under a dilation, the outputs of a tile lie that far apart.
#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "core/problem.h"
#include "cpu/support/buffers.h"
#include "cpu/support/vector_path.h"
#include "cpu/winograd/forms.h"

namespace ckconv::cpu {

// The tiles of a block.
inline constexpr int64_t kMostTiles = 96;
// A piece of fewer channels is too short for a pass of its own.
inline constexpr int64_t kShortPiece = 32;

// Rounds up to an odd number of cache lines, so that points do not compete for one set of the
// cache.
constexpr int64_t apart(int64_t floats) { return round_up(floats, kMaxLanes) | kMaxLanes; }

// A form that leaves an axis alone is F(1, 1) there.
struct AxisCut {
  int64_t outputs = 1;
  int64_t taps = 1;
  int64_t output_step = 1;  // Between the outputs of a tile,
  int64_t input_step = 1;   // its inputs,
  int64_t tap_step = 1;     // and the taps of a piece.
  int64_t pieces = 0;
  int64_t short_pieces = 0;  // Their product at infinity is zero.

  int64_t points() const { return outputs + taps - 1; }
  int64_t tiles(int64_t size) const {
    const int64_t period = outputs * output_step;
    return size / period * output_step + std::min(size % period, output_step);
  }
};

// The sizes of a tiling, which are cheap to work out for every form in every run.
struct Cut {
  // Nothing if the form does not fit the window.
  static std::optional<Cut> of(const Window& window, int form);

  int form;
  std::array<int, 2> grid_axes;  // The image axes of a Grid. With one line, both are the same.
  std::array<AxisCut, 3> axes;

  int64_t points() const { return axes[0].points() * axes[1].points() * axes[2].points(); }
  int64_t outputs() const { return axes[0].outputs * axes[1].outputs * axes[2].outputs; }
  int64_t pieces() const { return axes[0].pieces * axes[1].pieces * axes[2].pieces; }
  // For one tile and one pair of channels, less those that are zero.
  int64_t products() const {
    int64_t count = 1;
    for (const AxisCut& axis : axes) count *= axis.pieces * axis.points() - axis.short_pieces;
    return count;
  }
  Dims tiles(const Dims& image) const {
    return {axes[0].tiles(image[0]), axes[1].tiles(image[1]), axes[2].tiles(image[2])};
  }
  // Whether each tile spans several inputs of the image, which also keeps its strides small.
  bool suits(const Geometry& geometry) const;
};

struct Tile {
  int64_t image;
  Dims origin;  // Its first output.
  int end[2];   // Its outputs inside the image, as in a Grid.
};

struct Piece {
  Dims first_tap;
  int taps[2];  // As in a Grid.
};

// The part of the reduction that one pass covers: some channels of a piece, or a few whole pieces.
struct Slab {
  int64_t first_piece;
  int64_t pieces;
  int64_t first_channel;
  int64_t channels;
  int64_t start;  // In the whole reduction.
  uint64_t zero_points;

  int64_t depth() const { return pieces * channels; }
};

// The first piece has all the form's taps.
std::vector<Piece> pieces_of(const Window& window, const Cut& cut);
// One bit for each point at which the piece's weights are zero.
uint64_t zero_points(const Cut& cut, const Piece& piece);
std::vector<Slab> slabs_of(const Cut& cut, const std::vector<Piece>& pieces, int64_t channels,
                           int64_t most_depth);

// Writes `count` tiles, from the one that is number `first` in the batch.
void list_tiles(const Cut& cut, const Dims& image, int64_t first, int64_t count, Tile* tiles);

// Reads the inputs of tiles as Grids.
class TileReader {
 public:
  static constexpr int64_t kMostChannels = 256;
  static constexpr int64_t kStageSize = kMostPoints * kMostChannels;

  TileReader(const ConvProblem& problem, const Geometry& geometry, const Cut& cut, const void* x);

  // Some channels of the inputs that a piece meets: in place, or as a copy in `stage`.
  Grid read(const Tile& tile, const Piece& piece, int64_t first_channel, int64_t channels,
            float* stage) const;

 private:
  const VectorPath& path_;
  const ConvProblem& problem_;
  const Geometry& geometry_;
  const Cut& cut_;
  const void* x_;
  Dims strides_;
  int64_t image_size_;
};

}  // namespace ckconv::cpu
