#include "cpu/winograd/tiling.h"

#include <numeric>

#include "cpu/conv/operands.h"
#include "cpu/support/buffers.h"
#include "cpu/support/lines.h"

namespace ckconv::cpu {
namespace {

// Calls visit(first tap, taps) for each piece along one axis.
template <class Visit>
void for_each_piece(const AxisCut& cut, int64_t filter, Visit visit) {
  for (int64_t phase = 0; phase < std::min(cut.tap_step, filter); ++phase) {
    for (int64_t tap = phase; tap < filter; tap += cut.taps * cut.tap_step) {
      visit(tap, std::min(cut.taps, ceil_div(filter - tap, cut.tap_step)));
    }
  }
}

// Sizes along the image's axes, as a Grid has them.
void to_grid(const Cut& cut, const Dims& sizes, int (&grid)[2]) {
  const auto [outer, inner] = cut.grid_axes;
  grid[0] = outer == inner ? 1 : int(sizes[outer]);
  grid[1] = int(sizes[inner]);
}

}  // namespace

std::optional<Cut> Cut::of(const Window& window, int index) {
  const Form& form = kForms[index];
  Cut cut{index, {}, {}};
  int left = form.axes;
  for (int axis = 2; axis >= 0; --axis) {
    const int64_t filter = window.filter[axis], stride = window.strides[axis];
    const int64_t common = std::gcd(stride, window.dilations[axis]);
    AxisCut& along = cut.axes[axis];
    if (left == 0 || ceil_div(filter, stride / common) < form.taps) {
      along.pieces = filter;
      continue;
    }
    const int64_t output_step = window.dilations[axis] / common;
    along = {form.outputs, form.taps, output_step, output_step * stride, stride / common};
    for_each_piece(along, filter, [&](int64_t, int64_t taps) {
      ++along.pieces;
      along.short_pieces += taps < form.taps;
    });
    if (left-- == form.axes) cut.grid_axes[1] = axis;
    cut.grid_axes[0] = axis;
  }
  if (left > 0) return std::nullopt;
  return cut;
}

bool Cut::suits(const Geometry& geometry) const {
  return std::ranges::all_of(grid_axes,
                             [&](int axis) { return axes[axis].input_step < geometry.in[axis]; });
}

std::vector<Piece> pieces_of(const Window& window, const Cut& cut) {
  std::vector<Piece> pieces;
  for_each_piece(cut.axes[0], window.filter[0], [&](int64_t d, int64_t depth) {
    for_each_piece(cut.axes[1], window.filter[1], [&](int64_t h, int64_t height) {
      for_each_piece(cut.axes[2], window.filter[2], [&](int64_t w, int64_t width) {
        pieces.push_back({{d, h, w}, {}});
        to_grid(cut, {depth, height, width}, pieces.back().taps);
      });
    });
  });
  return pieces;
}

uint64_t zero_points(const Cut& cut, const Piece& piece) {
  const Form& form = kForms[cut.form];
  const int64_t side = form.outputs + form.taps - 1;
  uint64_t bits = 0;
  for (int64_t point = 0; point < cut.points(); ++point) {
    const bool is_zero = (point / side == side - 1 && piece.taps[0] < form.taps) ||
                         (point % side == side - 1 && piece.taps[1] < form.taps);
    bits |= uint64_t{is_zero} << point;
  }
  return bits;
}

std::vector<Slab> slabs_of(const Cut& cut, const std::vector<Piece>& pieces, int64_t channels,
                           int64_t most_depth) {
  const int64_t count = std::ssize(pieces);
  const int64_t part = std::min(round_up(even_piece(channels, most_depth), kMaxLanes), channels);
  const int64_t together = channels < kShortPiece ? even_piece(count, most_depth / channels) : 1;
  std::vector<Slab> slabs;
  for (int64_t first = 0; first < count; first += together) {
    const uint64_t zeros = together == 1 ? zero_points(cut, pieces[first]) : 0;
    for (int64_t channel = 0; channel < channels; channel += part) {
      slabs.push_back({.first_piece = first,
                       .pieces = std::min(together, count - first),
                       .first_channel = channel,
                       .channels = std::min(part, channels - channel),
                       .start = first * channels + channel,
                       .zero_points = zeros});
    }
  }
  return slabs;
}

void list_tiles(const Cut& cut, const Dims& image, int64_t first, int64_t count, Tile* tiles) {
  Dims origin, inside;
  const auto move_to = [&](int axis, int64_t index) {
    const int64_t outputs = cut.axes[axis].outputs, step = cut.axes[axis].output_step;
    origin[axis] = step == 1 ? index * outputs : index / step * step * outputs + index % step;
    inside[axis] = clip(origin[axis], step, outputs, image[axis]).count;
  };
  for_each_line(cut.tiles(image), first, first + count, [&](const Line& line) {
    move_to(0, line.d);
    move_to(1, line.h);
    for (int64_t w = line.begin; w < line.end; ++w, ++tiles) {
      move_to(2, w);
      *tiles = {line.image, origin, {}};
      to_grid(cut, inside, tiles->end);
    }
  });
}

TileReader::TileReader(const ConvProblem& problem, const Geometry& geometry, const Cut& cut,
                       const void* x)
    : path_(chosen_path()),
      problem_(problem),
      geometry_(geometry),
      cut_(cut),
      x_(x),
      strides_(Placement::dense(geometry.in, problem.in_channels).strides),
      image_size_(geometry.in[0] * strides_[0]) {}

Grid TileReader::read(const Tile& tile, const Piece& piece, int64_t first_channel, int64_t channels,
                      float* stage) const {
  const Window& window = problem_.window;
  int64_t offset = tile.image * image_size_ + first_channel;
  Clipped inside[3];
  for (int axis = 0; axis < 3; ++axis) {
    const int64_t origin = tile.origin[axis] * window.strides[axis] - geometry_.pads_begin[axis] +
                           piece.first_tap[axis] * window.dilations[axis];
    const AxisCut& along = cut_.axes[axis];
    inside[axis] = clip(origin, along.input_step, along.points(), geometry_.in[axis]);
    if (inside[axis].count == 0) return {};
    offset += inside[axis].first_input * strides_[axis];
  }
  Grid grid{nullptr, {}, {}, {1, 1}};
  int64_t last = offset;
  for (int side = 2 - kForms[cut_.form].axes; side < 2; ++side) {
    const int axis = cut_.grid_axes[side];
    grid.strides[side] = cut_.axes[axis].input_step * strides_[axis];
    grid.begin[side] = int(inside[axis].first);
    grid.end[side] = int(inside[axis].first + inside[axis].count);
    last += (inside[axis].count - 1) * grid.strides[side];
  }
  // A ragged vector reads on into the next pixel, and the tensor's last one has none.
  const int64_t width = (channels + path_.lanes - 1) & -path_.lanes;
  if (problem_.dtype == DType::f32 && last + width <= geometry_.batch * image_size_) {
    grid.data = static_cast<const float*>(x_) + offset;
    return grid;
  }
  const int64_t lines = grid.end[0] - grid.begin[0], pixels = grid.end[1] - grid.begin[1];
  for (int64_t line = 0; line < lines; ++line) {
    path_.widen_rows(problem_.dtype, element(x_, problem_.dtype, offset + line * grid.strides[0]),
                     grid.strides[1], pixels, channels, stage + line * pixels * width, width);
  }
  grid.data = stage;
  grid.strides[0] = pixels * width;
  grid.strides[1] = width;
  return grid;
}

}  // namespace ckconv::cpu
