#include "cpu/conv/patches.h"

#include <algorithm>
#include <tuple>

#include "cpu/support/lines.h"

namespace ckconv::cpu {
namespace {

// With no more channels than this, a loop over one tap is too short to pay for its set-up.
constexpr int64_t kFewChannels = 32;

alignas(kAlignment) constexpr float kZeros[kChunkDepth] = {};

}  // namespace

Reduction::Reduction(const ConvProblem& problem) {
  const Dims &filter = problem.window.filter, &dilations = problem.window.dilations;
  const int64_t channels = problem.in_channels / problem.groups;
  const bool whole_lines = problem.groups == 1 && dilations[2] == 1 && channels <= kFewChannels;
  segment_taps = whole_lines ? filter[2] : 1;
  depth = volume(filter) * channels;
  for (int64_t tap = 0; tap < volume(filter); tap += segment_taps) {
    const int64_t line = tap / filter[2];
    segment_positions.push_back({line / filter[1] * dilations[0], line % filter[1] * dilations[1],
                                 tap % filter[2] * dilations[2]});
  }

  const int64_t segments = std::ssize(segment_positions), length = segment_taps * channels;
  const int64_t piece = std::min(round_up(even_piece(length, kChunkDepth), kMaxLanes), length);
  const int64_t most = piece < length ? 1 : std::min(kChunkDepth / length, kChunkSegments);
  const int64_t together = even_piece(segments, most);
  for (int64_t first = 0; first < segments; first += together) {
    for (int64_t offset = 0; offset < length; offset += piece) {
      chunks.push_back({.first_segment = first,
                        .segments = std::min(together, segments - first),
                        .offset = offset,
                        .length = std::min(piece, length - offset),
                        .start = first * length + offset});
    }
  }
}

void PatchBlock::select(const ConvProblem& problem, const Geometry& geometry,
                        const Placement& placement, int64_t first_pixel, int64_t rows) {
  const Window& window = problem.window;
  dtype_ = problem.dtype;
  channels_ = problem.in_channels;
  group_channels_ = problem.in_channels / problem.groups;
  image_ = geometry.in;
  rows_ = rows;

  const auto origin_of = [&](int axis, int64_t position) {
    return position * window.strides[axis] - geometry.pads_begin[axis];
  };
  const auto edges_of = [&](int axis, int64_t origin) {
    const int64_t last = origin + window.span(axis) - 1;
    return int(origin < 0) | int(last >= image_[axis]) << 1;
  };
  int64_t inner = 0, border = 0;
  for_each_line(geometry.out, first_pixel, first_pixel + rows, [&](const Line& line) {
    const int64_t d = origin_of(0, line.d), h = origin_of(1, line.h);
    const int line_edges = edges_of(0, d) << 4 | edges_of(1, h) << 2;
    const int64_t x_start = ((line.image * image_[0] + d) * image_[1] + h) * image_[2];
    const int64_t y_start = placement.line_start(line.image, line.d, line.h);
    for (int64_t column = line.begin; column < line.end; ++column) {
      const int64_t w = origin_of(2, column);
      const int64_t input = (x_start + w) * channels_;
      const int64_t output = y_start + column * placement.strides[2];
      if (const int edges = line_edges | edges_of(2, w)) {
        border_[border++] = {edges, {d, h, w}, input, output};
      } else {
        input_offsets_[inner] = input;
        output_offsets_[inner++] = output;
      }
    }
  });
  inner_rows_ = inner;

  // Pixels on the same edge then share tiles, which skip the taps that all of them lack.
  std::sort(border_, border_ + border, [](const BorderPixel& a, const BorderPixel& b) {
    return std::tie(a.edges, a.output_offset) < std::tie(b.edges, b.output_offset);
  });
  for (int64_t i = 0; i < border; ++i) output_offsets_[inner + i] = border_[i].output_offset;
}

const float* const* PatchBlock::gather(const VectorPath& path, const Reduction& reduction,
                                       const Chunk& chunk, const void* x, int64_t group) {
  const int64_t rows = rows_, inner = inner_rows_;
  for (int64_t segment = 0; segment < chunk.segments; ++segment) {
    const auto [d, h, w] = reduction.segment_positions[chunk.first_segment + segment];
    const int64_t shift =
        ((d * image_[1] + h) * image_[2] + w) * channels_ + group * group_channels_ + chunk.offset;
    const float** starts = table_ + segment * rows;
    const auto stage = [&](int64_t row) { return staged_ + (segment * rows + row) * chunk.length; };

    if (dtype_ == DType::f32) {
      for (int64_t row = 0; row < inner; ++row) {
        starts[row] = static_cast<const float*>(x) + (input_offsets_[row] + shift);
      }
    } else {
      for (int64_t row = 0; row < inner; ++row) {
        path.widen(dtype_, element(x, dtype_, input_offsets_[row] + shift), stage(row),
                   chunk.length);
        starts[row] = stage(row);
      }
    }
    for (int64_t row = inner; row < rows; ++row) {
      const BorderPixel& pixel = border_[row - inner];
      const Dims position{pixel.origin[0] + d, pixel.origin[1] + h, pixel.origin[2] + w};
      starts[row] = border_segment(path, reduction, chunk, position, x, pixel.input_offset + shift,
                                   stage(row));
    }
    mark_empty_tiles(starts);
  }
  return table_;
}

// `position` is that of the segment's first tap, and `offset` that of the chunk's stretch of it.
const float* PatchBlock::border_segment(const VectorPath& path, const Reduction& reduction,
                                        const Chunk& chunk, const Dims& position, const void* x,
                                        int64_t offset, float* stage) const {
  const auto [d, h, w] = position;
  if (d < 0 || d >= image_[0] || h < 0 || h >= image_[1]) return kZeros;
  const int64_t end_tap = std::min(image_[2] - w, reduction.segment_taps);
  const int64_t begin = std::max<int64_t>(-w * group_channels_ - chunk.offset, 0);
  const int64_t end = std::min(end_tap * group_channels_ - chunk.offset, chunk.length);
  if (end <= begin) return kZeros;
  if (end - begin < chunk.length) {
    std::fill_n(stage, chunk.length, 0.0f);
  } else if (dtype_ == DType::f32) {
    return static_cast<const float*>(x) + offset;
  }
  path.widen(dtype_, element(x, dtype_, offset + begin), stage + begin, end - begin);
  return stage;
}

void PatchBlock::mark_empty_tiles(const float** starts) const {
  for (int64_t row = round_up(inner_rows_, kTileRows); row < rows_; row += kTileRows) {
    const auto is_padding = [](const float* start) { return start == kZeros; };
    if (std::all_of(starts + row, starts + std::min(row + kTileRows, rows_), is_padding)) {
      starts[row] = nullptr;
    }
  }
}

}  // namespace ckconv::cpu
