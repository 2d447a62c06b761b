#include "cpu/conv/pixel_sum.h"

#include <algorithm>

#include "cpu/ops/layout.h"
#include "cpu/support/buffers.h"
#include "cpu/support/tasks.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {
namespace {

constexpr int64_t kMostPartials = (int64_t{128} << 20) / sizeof(float);
// A piece must outweigh the start of a task.
constexpr int64_t kLeastPieceWork = 1 << 18;
constexpr int64_t kJoinTaskRows = 32;

class Summation {
 public:
  Summation(const PixelSum& sum, DType dtype, void* y)
      : path_(chosen_path()),
        sum_(sum),
        dtype_(dtype),
        y_(y),
        across_(ceil_div(sum.columns, sum.box_columns)),
        boxes_(ceil_div(sum.rows, sum.box_rows) * across_),
        pieces_(count_pieces()) {}

  void run(const ParallelFor& parallel_for) const {
    if (pieces_ == 1) {
      return run_tasks(parallel_for, boxes_, [&](int64_t box) { store(sum_piece(box, 0)); });
    }
    const int64_t size = sum_.rows * sum_.columns;
    const AlignedFloats partials = aligned_floats(pieces_ * size);
    run_tasks(parallel_for, pieces_ * boxes_, [&](int64_t task) {
      const int64_t piece = task / boxes_;
      const SumPart part = sum_piece(task % boxes_, piece);
      path_.widen_rows(DType::f32, part.sums, part.stride, part.rows, part.columns,
                       &partials[piece * size + part.row * sum_.columns + part.column],
                       sum_.columns);
    });
    run_tasks(parallel_for, ceil_div(sum_.rows, kJoinTaskRows) * across_, [&](int64_t task) {
      SumPart part = box(task, kJoinTaskRows);
      part.sums = thread_scratch(part.rows * part.stride);
      std::fill_n(part.sums, part.rows * part.stride, 0.0f);
      for (int64_t row = 0; row < part.rows; ++row) {
        path_.add_rows(DType::f32, &partials[(part.row + row) * sum_.columns + part.column], size,
                       pieces_, part.columns, part.sums + row * part.stride);
      }
      store(part);
    });
  }

 private:
  // Where there are too few boxes to keep the threads busy, the pixels are cut as well.
  int64_t count_pieces() const {
    const int64_t least_pixels =
        std::max(sum_.least_pixels, kLeastPieceWork / (sum_.box_rows * sum_.box_columns));
    const int64_t most = std::min({ceil_div(kEnoughTasks, boxes_), sum_.pixels / least_pixels,
                                   kMostPartials / (sum_.rows * sum_.columns)});
    return std::max<int64_t>(most, 1);
  }

  SumPart box(int64_t index, int64_t box_rows) const {
    SumPart part{};
    part.row = index / across_ * box_rows;
    part.rows = std::min(box_rows, sum_.rows - part.row);
    part.column = index % across_ * sum_.box_columns;
    part.columns = std::min(sum_.box_columns, sum_.columns - part.column);
    part.stride = round_up(part.columns, kMaxLanes);
    return part;
  }

  // The result lies in the thread's scratch memory.
  SumPart sum_piece(int64_t box_index, int64_t piece) const {
    const int64_t first = sum_.pixels * piece / pieces_, end = sum_.pixels * (piece + 1) / pieces_;
    const bool is_long = end - first > sum_.stretch;
    SumPart part = box(box_index, sum_.box_rows);
    const int64_t size = part.rows * part.stride, kept = is_long ? 2 * size : size;
    part.sums = thread_scratch(kept + sum_.scratch_size);
    part.scratch = part.sums + kept;
    std::fill_n(part.sums, kept, 0.0f);
    float* totals = is_long ? part.sums + size : part.sums;
    for (part.first_pixel = first; part.first_pixel < end; part.first_pixel = part.end_pixel) {
      part.end_pixel = std::min(part.first_pixel + sum_.stretch, end);
      sum_.add(part);
      if (is_long) path_.carry(part.sums, totals, size);
    }
    part.sums = totals;
    return part;
  }

  void store(const SumPart& part) const {
    if (sum_.stored_transposed) {
      return transpose(
          path_, {DType::f32, part.sums, part.stride}, part.rows, part.columns,
          {dtype_, element(y_, dtype_, part.column * sum_.rows + part.row), sum_.rows});
    }
    for (int64_t row = 0; row < part.rows; ++row) {
      path_.narrow(dtype_, part.sums + row * part.stride,
                   element(y_, dtype_, (part.row + row) * sum_.columns + part.column),
                   part.columns);
    }
  }

  const VectorPath& path_;
  const PixelSum& sum_;
  DType dtype_;
  void* y_;
  int64_t across_;
  int64_t boxes_;
  int64_t pieces_;
};

}  // namespace

void sum_over_pixels(const PixelSum& sum, DType dtype, void* y, const ParallelFor& parallel_for) {
  Summation(sum, dtype, y).run(parallel_for);
}

}  // namespace ckconv::cpu
