#include "cpu/conv/sliding.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <utility>

#include "cpu/conv/fused_epilogue.h"
#include "cpu/support/lines.h"
#include "cpu/support/tasks.h"

namespace ckconv::cpu {
namespace {

constexpr int64_t kBoxLines = 16;
// The inputs and weights of one tile, over all of a box's channels.
constexpr int64_t kTileFloats = 20 << 10;
constexpr int64_t kBoxOutputs = 1 << 15;
// In multiply-adds: some microseconds.
constexpr int64_t kTaskWork = 1 << 17;
// From here on, the matrix product is the faster one.
constexpr int64_t kLargestGroup = 16, kStemInputs = 4;

std::optional<Grouping> grouping_of(const ConvProblem& problem) {
  const int64_t lanes = chosen_path().lanes;
  const int64_t inputs = problem.in_channels / problem.groups;
  const int64_t outputs = problem.out_channels / problem.groups;
  if (problem.dtype != DType::f32) return {};
  const int64_t width = problem.window.filter[2];
  if (problem.groups == 1 && inputs <= kStemInputs && problem.window.strides[2] <= 2) {
    if (width == 3 || width == 5) return Grouping::whole_vectors;
  }
  if (problem.out_channels < lanes) return {};
  if (inputs == 1 && outputs == 1) return Grouping::depthwise;
  if (inputs == outputs && lanes / 2 % inputs == 0) return Grouping::within_half;
  const bool is_small = problem.groups > 1 && std::max(inputs, outputs) <= kLargestGroup;
  if (is_small && outputs % lanes == 0) return Grouping::whole_vectors;
  return {};
}

}  // namespace

struct SlidingConv::Tensors {
  const Geometry& geometry;
  const float* x;
  const Output& output;
  const Placement& placement;
};

bool SlidingConv::suits(const ConvProblem& problem) { return grouping_of(problem).has_value(); }

SlidingConv::SlidingConv(const ConvProblem& problem, const ReadWeights& read_weights)
    : path_(chosen_path()),
      window_(problem.window),
      grouping_(*grouping_of(problem)),
      in_channels_(problem.in_channels),
      out_channels_(problem.out_channels),
      group_inputs_(in_channels_ / problem.groups),
      group_outputs_(out_channels_ / problem.groups),
      spacing_(window_.filter[2] > 1 && window_.strides[2] == 1 ? window_.dilations[2] : 1),
      weights_(aligned_zeros(problem.filter_size() * round_up(out_channels_, path_.lanes))) {
  const int64_t size = problem.filter_size(), lanes = path_.lanes, width = window_.filter[2];
  const AlignedFloats by_tap = aligned_floats(size * out_channels_);
  if (grouping_ == Grouping::depthwise) {
    read_weights({0, 0, size, 0, out_channels_}, by_tap.get(), out_channels_);
  } else {
    for (int64_t group = 0; group < problem.groups; ++group) {
      read_weights({group, 0, size, 0, group_outputs_}, &by_tap[group * group_outputs_],
                   out_channels_);
    }
  }
  float* to = weights_.get();
  for (int64_t next = 0; next < out_channels_; next += lanes) {
    const int64_t count = std::min(lanes, out_channels_);
    const int64_t channel = std::min(next, out_channels_ - count);
    for (int64_t row = 0; row < size; row += width * group_inputs_) {
      for (int64_t input = 0; input < group_inputs_; ++input, to += width * lanes) {
        path_.widen_rows(DType::f32, &by_tap[(row + input) * out_channels_ + channel],
                         group_inputs_ * out_channels_, width, count, to, lanes);
      }
    }
  }
}

int64_t SlidingConv::taps_in_pass(int64_t left) const {
  const int64_t stride = window_.strides[2];
  if (stride > 2 || (stride == 2 && window_.dilations[2] > 1)) return 1;
  if (grouping_ == Grouping::whole_vectors && left == 5) return 5;
  if (grouping_ != Grouping::depthwise || left < 5) {
    return left == 4 ? 2 : std::min<int64_t>(left, 3);
  }
  return left == 7 || left > 8 ? 7 : left == 6 ? 3 : 5;
}

SlidingConv::Box SlidingConv::largest_box(const Geometry& geometry) const {
  const int64_t rows = window_.filter[1], taps = taps_in_pass(window_.filter[2]);
  const int64_t inputs = (kSlidingPixels - 1) * std::min<int64_t>(window_.strides[2], 2) + taps;
  const int64_t per_channel =
      rows * (inputs * group_inputs_ / group_outputs_ + taps * group_inputs_);
  Box box{};
  box.channels = round_up(even_piece(out_channels_, ceil_div(kTileFloats, per_channel)), kMaxLanes);
  const int64_t pixels = ceil_div(kBoxOutputs, std::min(box.channels, out_channels_));
  box.lines = even_piece(geometry.out[1], std::min(kBoxLines, ceil_div(pixels, kSlidingPixels)));
  box.pixels = round_up(
      even_piece(ceil_div(geometry.out[2], spacing_), ceil_div(pixels, box.lines)), kSlidingPixels);
  return box;
}

void SlidingConv::run(const Geometry& geometry, const void* x, const Output& output,
                      const Placement& placement, const ParallelFor& parallel_for) const {
  const Dims& out = geometry.out;
  if (geometry.batch * volume(out) == 0) return;
  const Tensors tensors{geometry, static_cast<const float*>(x), output, placement};
  const Box size = largest_box(geometry);
  // A last vector that starts early stays in the box of the channels that it overlaps.
  const int64_t deep =
      ceil_div(std::max<int64_t>(out_channels_ - path_.lanes, 0) + 1, size.channels);
  const int64_t phases = std::min(spacing_, out[2]);
  const int64_t across = ceil_div(out[2], size.pixels * spacing_),
                down = ceil_div(out[1], size.lines);
  const int64_t boxes = geometry.batch * out[0] * down * across * phases * deep;
  const int64_t work =
      geometry.batch * volume(out) * out_channels_ / boxes * group_inputs_ * volume(window_.filter);
  const int64_t together = even_piece(boxes, ceil_div(kTaskWork, work + 1));

  const auto task = [&](int64_t number) {
    for (int64_t at = number * together; at < std::min((number + 1) * together, boxes); ++at) {
      int64_t left = at;
      const auto next_digit = [&](int64_t base) { return std::exchange(left, left / base) % base; };
      Box box;
      const int64_t slice = next_digit(deep);
      box.channel = slice * size.channels;
      box.channels = slice + 1 < deep ? size.channels : out_channels_ - box.channel;
      box.w = next_digit(phases);
      box.w += next_digit(across) * size.pixels * spacing_;
      box.pixels = std::min(size.pixels, ceil_div(out[2] - box.w, spacing_));
      box.h = next_digit(down) * size.lines;
      box.lines = std::min(size.lines, out[1] - box.h);
      box.d = next_digit(out[0]);
      box.image = left;
      if (box.pixels <= 0) continue;
      run_box(tensors, box);
      if (output.fused) apply_expression(tensors, box);
    }
  };
  run_tasks(parallel_for, ceil_div(boxes, together), std::cref(task));
}

// Each plane of the filter, and each few of its columns, is a pass that adds to what y holds.
void SlidingConv::run_box(const Tensors& tensors, const Box& box) const {
  const auto& [geometry, x, output, placement] = tensors;
  const Dims &filter = window_.filter, &dilations = window_.dilations;
  const Placement input = Placement::dense(geometry.in, in_channels_);
  const int64_t line_weights = filter[2] * path_.lanes;
  const int64_t plane_weights = filter[1] * group_inputs_ * line_weights;
  const float* weights = &weights_[box.channel / path_.lanes * filter[0] * plane_weights];

  SlidingLine lines[kBoxLines];
  SlidingPass pass{};
  pass.grouping = grouping_;
  pass.group_inputs = group_inputs_;
  pass.group_outputs = group_outputs_;
  pass.x = x;
  pass.x_row_step = dilations[1] * input.strides[1];
  pass.lines = lines;
  pass.line_count = box.lines;
  pass.pixels = box.pixels;
  pass.y_step = placement.strides[2] * std::min(spacing_, geometry.out[2]);
  // An image of one line has its own next pixels fetched.
  const bool is_flat = geometry.out[1] == 1;
  pass.x_ahead = is_flat ? 2 * kSlidingPixels * spacing_ * in_channels_ : input.strides[1];
  pass.y_ahead = is_flat ? 2 * kSlidingPixels * pass.y_step : placement.strides[1];
  pass.first_channel = box.channel;
  pass.end_channel = box.channel + box.channels;
  pass.vector_weights = filter[0] * plane_weights;
  pass.line_weights = line_weights;
  pass.output = {DType::f32, output.y, output.residual, output.bias, -INFINITY, INFINITY};

  const Clipped planes = taps_inside(window_, geometry, 0, box.d);
  // Where all planes are padding, one pass over no rows still writes y.
  const int64_t plane_passes = std::max<int64_t>(planes.count, 1);
  for (int64_t plane = 0; plane < plane_passes; ++plane) {
    for (int64_t column = 0; column < filter[2]; column += pass.taps) {
      pass.taps = taps_in_pass(filter[2] - column);
      pass.stride = pass.taps > 1 ? window_.strides[2] : 1;
      const int64_t step = pass.taps > 1 ? dilations[2] : window_.strides[2] * spacing_;
      const int64_t origin =
          box.w * window_.strides[2] + column * dilations[2] - geometry.pads_begin[2];
      const Clipped inside =
          clip(origin, step, (box.pixels - 1) * pass.stride + pass.taps, geometry.in[2]);
      pass.x_step = step * in_channels_;
      pass.first_input = inside.first;
      pass.end_input = inside.first + inside.count;
      pass.weights = weights + (planes.first + plane) * plane_weights + column * path_.lanes;
      const int64_t d = planes.first_input + plane * dilations[0];
      for (int64_t line = 0; line < box.lines; ++line) {
        const Clipped rows = taps_inside(window_, geometry, 1, box.h + line);
        lines[line] = {
            input.line_start(box.image, d, rows.first_input) + origin * in_channels_,
            placement.line_start(box.image, box.d, box.h + line) + box.w * placement.strides[2],
            rows.first, planes.count > 0 ? rows.count : 0};
      }
      if (plane + 1 == plane_passes && column + pass.taps == filter[2]) {
        pass.output.clamp_min = output.clamp_min;
        pass.output.clamp_max = output.clamp_max;
      }
      path_.slide(pass);
      pass.output.residual = output.y;
      pass.output.bias = nullptr;
    }
  }
}

void SlidingConv::apply_expression(const Tensors& tensors, const Box& box) const {
  const Placement& placement = tensors.placement;
  const int64_t step = placement.strides[2] * std::min(spacing_, tensors.geometry.out[2]);
  const int64_t together = box.pixels * step == placement.strides[1] ? box.lines : 1;
  for (int64_t line = 0; line < box.lines; line += together) {
    const int64_t origin =
        placement.line_start(box.image, box.d, box.h + line) + box.w * placement.strides[2];
    tensors.output.fused->finish_in_place(
        {origin, {step, nullptr}, together * box.pixels, box.channel, box.channels});
  }
}

}  // namespace ckconv::cpu
