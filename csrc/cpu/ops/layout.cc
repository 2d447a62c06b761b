#include "cpu/ops/layout.h"

#include <algorithm>

#include "cpu/kernels.h"
#include "cpu/support/buffers.h"
#include "cpu/support/tasks.h"

namespace ckconv::cpu {
namespace {

// Data passes through fp32 blocks that stay in the first-level cache.
constexpr int64_t kBlockSide = 64;
constexpr int64_t kBlockSize = kBlockSide * kBlockSide;
constexpr int64_t kTaskSize = 8 * kBlockSize;

void transpose_block(const VectorPath& path, Matrix<const void> from, int64_t rows, int64_t columns,
                     Matrix<void> to) {
  alignas(kAlignment) float before[kBlockSize + kMaxLanes];
  alignas(kAlignment) float after[kBlockSize + kMaxLanes];
  if (from.stride == columns) {
    path.widen(from.dtype, from.data, before, rows * columns);
  } else {
    for (int64_t row = 0; row < rows; ++row) {
      path.widen(from.dtype, element(from.data, from.dtype, row * from.stride),
                 before + row * columns, columns);
    }
  }
  path.transpose(before, rows, columns, after);
  if (to.stride == rows) {
    path.narrow(to.dtype, after, to.data, rows * columns);
  } else {
    for (int64_t column = 0; column < columns; ++column) {
      path.narrow(to.dtype, after + column * rows, element(to.data, to.dtype, column * to.stride),
                  rows);
    }
  }
}

void cast(const VectorPath& path, const LayoutProblem& problem, int64_t count, const void* x,
          void* y, const ParallelFor& parallel_for) {
  parallel_for(ceil_div(count, kTaskSize), [&](int64_t task) {
    alignas(kAlignment) float block[kBlockSize];
    const int64_t end = std::min((task + 1) * kTaskSize, count);
    for (int64_t first = task * kTaskSize; first < end; first += kBlockSize) {
      const int64_t size = std::min(kBlockSize, end - first);
      path.widen(problem.in_dtype, element(x, problem.in_dtype, first), block, size);
      path.narrow(problem.dtype, block, element(y, problem.dtype, first), size);
    }
  });
}

}  // namespace

bool interleaves(DType from, DType to, int64_t rows) {
  return from == DType::f32 && to == DType::f32 && (rows == 2 || rows == 3);
}

void transpose(const VectorPath& path, Matrix<const void> from, int64_t rows, int64_t columns,
               Matrix<void> to) {
  if (to.stride == rows && interleaves(from.dtype, to.dtype, rows)) {
    const auto interleave = rows == 2 ? path.interleave_two : path.interleave_three;
    return interleave(static_cast<const float*>(from.data), from.stride, columns,
                      static_cast<float*>(to.data));
  }
  if (size_of(from.dtype) == 1 && from.dtype == to.dtype) {
    return path.transpose_bytes(static_cast<const uint8_t*>(from.data), from.stride, rows, columns,
                                static_cast<uint8_t*>(to.data), to.stride);
  }
  for (int64_t row = 0; row < rows;) {
    // A narrow matrix, such as an RGB image, gets long blocks.
    const int64_t narrow_side = round_up(std::min(columns, kBlockSide), kMaxLanes);
    const int64_t height = std::min(rows - row, kBlockSize / narrow_side / kMaxLanes * kMaxLanes);
    const int64_t width = kBlockSize / height / kMaxLanes * kMaxLanes;
    for (int64_t column = 0; column < columns; column += width) {
      const void* source = element(from.data, from.dtype, row * from.stride + column);
      void* target = element(to.data, to.dtype, column * to.stride + row);
      transpose_block(path, {from.dtype, source, from.stride}, height,
                      std::min(width, columns - column), {to.dtype, target, to.stride});
    }
    row += height;
  }
}

void change_layout(const LayoutProblem& problem, int64_t batch, int64_t pixels, const void* x,
                   void* y, const ParallelFor& parallel_for) {
  const VectorPath& path = chosen_path();
  const int64_t channels = problem.channels;
  if (batch * pixels == 0) return;
  if (pixels == 1 || channels == 1) {
    return cast(path, problem, batch * pixels * channels, x, y, parallel_for);
  }
  const int64_t task_pixels = round_up(ceil_div(kTaskSize, channels), kBlockSide);
  const int64_t image_tasks = ceil_div(pixels, task_pixels);
  const auto move = [&](int64_t task) {
    const int64_t image = task / image_tasks * pixels * channels;
    const int64_t pixel = task % image_tasks * task_pixels;
    const int64_t count = std::min(task_pixels, pixels - pixel);
    const int64_t planar = image + pixel, interleaved = image + pixel * channels;
    const DType in = problem.in_dtype, out = problem.dtype;
    if (problem.to_channels_last) {
      transpose(path, {in, element(x, in, planar), pixels}, channels, count,
                {out, element(y, out, interleaved), channels});
    } else {
      transpose(path, {in, element(x, in, interleaved), channels}, count, channels,
                {out, element(y, out, planar), pixels});
    }
  };
  run_ranges(parallel_for, batch * image_tasks, std::min(task_pixels, pixels) * channels,
             [&](int64_t first, int64_t end) {
               while (first < end) move(first++);
             });
}

}  // namespace ckconv::cpu
