// Concat, Slice, Pad and Transpose.
#include <algorithm>

#include "cpu/ops/gather.h"
#include "cpu/ops/layout.h"
#include "cpu/support/buffers.h"
#include "cpu/support/tasks.h"
#include "cpu/tensor_kernels.h"

namespace ckconv::cpu {
namespace {

// The padding for the `count` indices from `first` on, which lie outside an axis of `size`.
void add_padding(GatherAxis& axis, PadMode mode, int64_t size, int64_t stride, int64_t first,
                 int64_t count) {
  if (count == 0) return;
  if (mode == PadMode::constant) return axis.push_back({count, Stretch::kFill, 0});
  const int64_t last = size - 1;
  if (mode == PadMode::edge || last == 0) {
    return axis.push_back({count, first < 0 ? 0 : last * stride, 0});
  }
  // A reflection runs up and down the axis.
  const int64_t period = 2 * last;
  for (const int64_t end = first + count; first < end; first += axis.back().count) {
    const int64_t phase = (first % period + period) % period;
    const int64_t length = std::min(last - phase % last, end - first);
    axis.push_back(phase < last ? Stretch{length, phase * stride, stride}
                                : Stretch{length, (period - phase) * stride, -stride});
  }
}

struct MovedAxis {
  int64_t size;
  int64_t x_stride;
  int64_t y_stride;
};

// The result's axes. Those that are neighbours in x too become one.
std::vector<MovedAxis> moved_axes(const Shape& shape, const Shape& perm) {
  const Shape strides = dense_strides(shape);
  std::vector<MovedAxis> axes;
  int64_t y_stride = product(shape);
  for (const int64_t axis : perm) {
    if (shape[axis] == 1) continue;
    MovedAxis moved{shape[axis], strides[axis], y_stride /= shape[axis]};
    if (!axes.empty() && axes.back().x_stride == moved.size * moved.x_stride) {
      moved.size *= axes.back().size;
      axes.pop_back();
    }
    axes.push_back(moved);
  }
  return axes;
}

// The last axes of x and of y span matrices. False if those are too small to turn in registers.
bool transpose_matrices(const TensorView& x, const Shape& perm, void* y,
                        const ParallelFor& parallel_for) {
  constexpr int64_t kLeastSide = 4, kLeastElements = 256;
  std::vector<MovedAxis> axes = moved_axes(x.shape, perm);
  if (x.dtype != DType::f32 || axes.empty() || axes.back().x_stride == 1) return false;
  const auto x_last = std::ranges::find(axes, 1, &MovedAxis::x_stride);
  const MovedAxis rows = axes.back(), columns = *x_last;
  const int64_t size = rows.size * columns.size;
  if (std::min(rows.size, columns.size) < kLeastSide || size < kLeastElements) return false;
  axes.erase(x_last);
  axes.pop_back();
  const int64_t height = std::min(rows.size, round_up(ceil_div(kTaskElements, columns.size), 64));
  const int64_t bands = ceil_div(rows.size, height);
  const auto move = [&](int64_t task) {
    const int64_t top = task % bands * height;
    int64_t from = top * rows.x_stride, to = top, left = task / bands;
    for (auto axis = axes.rbegin(); axis != axes.rend(); left /= axis++->size) {
      from += left % axis->size * axis->x_stride;
      to += left % axis->size * axis->y_stride;
    }
    transpose(chosen_path(), {x.dtype, element(x.data, x.dtype, from), rows.x_stride},
              std::min(height, rows.size - top), columns.size,
              {x.dtype, element(y, x.dtype, to), columns.y_stride});
  };
  run_ranges(parallel_for, product(x.shape) / size * bands, height * columns.size,
             [&](int64_t first, int64_t end) {
               while (first < end) move(first++);
             });
  return true;
}

}  // namespace

void concat(std::span<const TensorView> inputs, size_t axis, void* y,
            const ParallelFor& parallel_for) {
  const DType dtype = inputs[0].dtype;
  // A row of y is a row of each input in turn.
  Shape widths;
  int64_t row_size = 0;
  for (const TensorView& input : inputs) {
    row_size += widths.emplace_back(product(std::span(input.shape).subspan(axis)));
  }
  const int64_t rows = product(std::span(inputs[0].shape).first(axis));
  const int64_t size = size_of(dtype);
  // Copies the columns from `left` up to `right` of some rows.
  const auto copy = [&](int64_t top, int64_t height, int64_t left, int64_t right) {
    int64_t start = 0;
    for (size_t i = 0; i < inputs.size(); start += widths[i++]) {
      const int64_t column = std::max(start, left), x_step = widths[i] * size;
      const int64_t bytes = (std::min(start + widths[i], right) - column) * size;
      if (bytes <= 0) continue;
      const int64_t y_step = row_size * size;
      const auto* from = static_cast<const uint8_t*>(inputs[i].data) + (column - start) * size;
      auto* to = static_cast<uint8_t*>(y) + column * size;
      for (int64_t row = top; row < top + height; ++row) {
        copy_run(from + row * x_step, bytes, to + row * y_step);
      }
    }
  };
  run_ranges(parallel_for, rows * row_size, 1, [&](int64_t first, int64_t end) {
    // Short rows go together, as long as their part of y stays in the first-level cache.
    constexpr int64_t kCachedBytes = 4096;
    const int64_t together = ceil_div(kCachedBytes, row_size * size);
    for (int64_t row = first / row_size; row * row_size < end;) {
      const int64_t left = std::max<int64_t>(first - row * row_size, 0);
      const int64_t height = left ? 1 : std::clamp<int64_t>(end / row_size - row, 1, together);
      copy(row, height, left, std::min(end - row * row_size, row_size));
      row += height;
    }
  });
}

void slice(const TensorView& x, std::span<const SlicedAxis> axes, void* y,
           const ParallelFor& parallel_for) {
  const Shape strides = dense_strides(x.shape);
  std::vector<GatherAxis> picked;
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    const auto [first, count, step] = axes[axis];
    // A step that is never taken may be large enough to overflow.
    picked.push_back({{count, first * strides[axis], count > 1 ? step * strides[axis] : 0}});
  }
  gather(x.dtype, picked, 0, x.data, y, parallel_for);
}

void pad(const TensorView& x, const Shape& pads, PadMode mode, float fill, void* y,
         const ParallelFor& parallel_for) {
  const size_t rank = x.shape.size();
  const Shape strides = dense_strides(x.shape);
  std::vector<GatherAxis> axes(rank);
  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t size = x.shape[axis], stride = strides[axis];
    add_padding(axes[axis], mode, size, stride, -pads[axis], pads[axis]);
    if (size > 0) axes[axis].push_back({size, 0, stride});
    add_padding(axes[axis], mode, size, stride, size, pads[rank + axis]);
  }
  gather(x.dtype, axes, fill, x.data, y, parallel_for);
}

void permute_axes(const TensorView& x, const Shape& perm, void* y,
                  const ParallelFor& parallel_for) {
  // Where two runs of trailing axes swap places, a batch of matrices is transposed in registers.
  const auto turn = std::ranges::is_sorted_until(perm);
  if (turn != perm.end() && std::is_sorted(turn, perm.end())) {
    const std::span sizes(x.shape);
    const int64_t first = *turn, middle = first + (perm.end() - turn);
    const int64_t rows = product(sizes.subspan(first, middle - first));
    const int64_t columns = product(sizes.subspan(middle));
    // Even the three channels of an image's bytes move faster so than one by one.
    const int64_t least_side = size_of(x.dtype) == 1 ? 2 : 8;
    const bool has_rows = rows >= least_side || interleaves(x.dtype, x.dtype, rows);
    if (perm.back() == middle - 1 && has_rows && columns >= least_side) {
      return change_layout({x.dtype, x.dtype, rows, true}, product(sizes.first(first)), columns,
                           x.data, y, parallel_for);
    }
  }
  if (transpose_matrices(x, perm, y, parallel_for)) return;
  const Shape strides = dense_strides(x.shape);
  std::vector<GatherAxis> axes;
  for (const int64_t axis : perm) axes.push_back({{x.shape[axis], 0, strides[axis]}});
  gather(x.dtype, axes, 0, x.data, y, parallel_for);
}

}  // namespace ckconv::cpu
