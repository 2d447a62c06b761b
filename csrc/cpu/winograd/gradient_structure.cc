#include "cpu/winograd/gradient_structure.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <optional>

#include "cpu/conv/operands.h"
#include "cpu/support/buffers.h"
#include "cpu/support/lines.h"
#include "cpu/support/tasks.h"
#include "cpu/support/vector_path.h"
#include "cpu/winograd/fixed_point.h"

namespace ckconv::cpu {
namespace {

// Half the bits of fp32, so that a product is exact.
constexpr float kMostSteps = 1 << 12;
// A term that is fetched alone takes as long as this many of a whole direct sum.
constexpr int64_t kLoneTermCost = 512;
constexpr int64_t kChunk = 64;

// [rows][columns], of any type.
struct Matrix {
  DType dtype;
  const void* data;
  int64_t rows;
  int64_t columns;

  // Reads up to `most` values of a row, and returns their count.
  int64_t read(int64_t row, int64_t column, int64_t most, float* to) const {
    const int64_t count = std::min(most, columns - column);
    chosen_path().widen(dtype, element(data, dtype, row * columns + column), to, count);
    return count;
  }
  float at(int64_t row, int64_t column) const {
    if (dtype == DType::f32) return static_cast<const float*>(data)[row * columns + column];
    float value;
    read(row, column, 1, &value);
    return value;
  }
};

Matrix dy_of(const GradientOperands& operands) {
  const auto& [problem, geometry, dy, x] = operands;
  return {problem.dtype, dy, geometry.batch * volume(geometry.out), problem.out_channels};
}

Matrix x_of(const GradientOperands& operands) {
  const auto& [problem, geometry, dy, x] = operands;
  return {problem.dtype, x, geometry.batch * volume(geometry.in), problem.in_channels};
}

bool has_zero_row(const Matrix& matrix, const ParallelFor& parallel_for) {
  std::atomic<bool> found = false;
  run_ranges(parallel_for, matrix.rows, kMaxLanes, [&](int64_t first, int64_t end) {
    for (int64_t row = first; row < end && !found; ++row) {
      int64_t column = 0;
      while (column < matrix.columns && matrix.at(row, column) == 0) ++column;
      if (column == matrix.columns) found = true;
    }
  });
  return found;
}

// Looks at kMaxLanes columns. A few rows rule out ordinary data.
bool has_fixed_point_column(const Matrix& matrix, int64_t column) {
  float values[kMaxLanes] = {}, largest[kMaxLanes] = {}, step[kMaxLanes];
  std::ranges::fill(step, INFINITY);
  const int64_t count = std::min<int64_t>(kMaxLanes, matrix.columns - column);
  bool found = false;
  for (int64_t first = 0; first < matrix.rows; first += kChunk) {
    for (int64_t row = first; row < std::min(first + kChunk, matrix.rows); ++row) {
      matrix.read(row, column, count, values);
      for (int64_t i = 0; i < count; ++i) {
        largest[i] = std::max(std::abs(values[i]), +largest[i]);
        step[i] = std::min(lowest_bit(std::abs(values[i])), +step[i]);
      }
    }
    bool is_open = found = false;
    for (int64_t i = 0; i < count; ++i) {
      const bool fits = is_fixed_point(step[i], largest[i], kMostSteps);
      is_open |= fits;
      found |= fits && largest[i] > 0;
    }
    if (!is_open) break;
  }
  return found;
}

bool has_fixed_point_column(const Matrix& matrix, const ParallelFor& parallel_for) {
  std::atomic<bool> found = false;
  const auto search = [&](int64_t first, int64_t end) {
    for (int64_t part = first; part < end && !found; ++part) {
      if (has_fixed_point_column(matrix, part * kMaxLanes)) found = true;
    }
  };
  run_ranges(parallel_for, ceil_div(matrix.columns, kMaxLanes), matrix.rows, search);
  return found;
}

// One element of dW, or nothing as soon as its terms show both signs. Counts them in `terms`.
std::optional<float> sum_of_one_sign(const GradientOperands& operands, int64_t filter, int64_t tap,
                                     int64_t channel, int64_t& terms) {
  const Window& window = operands.problem.window;
  const Geometry& geometry = operands.geometry;
  const Matrix dy = dy_of(operands), x = x_of(operands);
  const Dims position = position_in(window.filter, tap);
  Clipped along[3];
  for (int axis = 0; axis < 3; ++axis) {
    along[axis] = clip(position[axis] * window.dilations[axis] - geometry.pads_begin[axis],
                       window.strides[axis], geometry.out[axis], geometry.in[axis]);
  }
  const Placement outputs = Placement::dense(geometry.out, 1);
  const Placement inputs = Placement::dense(geometry.in, 1);
  const auto input = [&](int axis, int64_t i) {
    return along[axis].first_input + i * window.strides[axis];
  };
  double sum = 0;
  for (int64_t image = 0; image < geometry.batch; ++image) {
    for (int64_t d = 0; d < along[0].count; ++d) {
      for (int64_t h = 0; h < along[1].count; ++h) {
        const int64_t dy_line = outputs.line_start(image, along[0].first + d, along[1].first + h);
        const int64_t x_line = inputs.line_start(image, input(0, d), input(1, h));
        for (int64_t w = 0; w < along[2].count; ++w, ++terms) {
          const double term = double(dy.at(dy_line + along[2].first + w, filter)) *
                              x.at(x_line + input(2, w), channel);
          if (term * sum < 0) return std::nullopt;
          sum += term;
        }
      }
    }
  }
  return float(sum);
}

}  // namespace

bool has_structure(const GradientOperands& operands, const ParallelFor& parallel_for) {
  return has_zero_row(dy_of(operands), parallel_for) ||
         (has_fixed_point_column(dy_of(operands), parallel_for) &&
          has_fixed_point_column(x_of(operands), parallel_for));
}

bool restore_signs_and_zeros(const GradientOperands& operands, std::span<const float> noise,
                             void* dw, const ParallelFor& parallel_for) {
  const ConvProblem& problem = operands.problem;
  const Matrix sums{problem.dtype, dw, problem.out_channels, problem.filter_size()};
  // The total does not depend on the order of the tasks, so neither does the answer.
  std::atomic<int64_t> terms_left = sums.rows * sums.columns / kLoneTermCost * dy_of(operands).rows;
  const auto restore = [&](int64_t filter, int64_t index) {
    int64_t terms = 0;
    if (const std::optional<float> sum = sum_of_one_sign(
            operands, filter, index / problem.in_channels, index % problem.in_channels, terms)) {
      chosen_path().narrow(sums.dtype, &*sum,
                           element(dw, sums.dtype, filter * sums.columns + index), 1);
    }
    terms_left -= terms;
  };
  run_ranges(parallel_for, sums.rows, sums.columns, [&](int64_t first, int64_t end) {
    for (int64_t filter = first; filter < end; ++filter) {
      const auto is_faint = [limit = noise[filter]](float sum) {
        return (sum != 0) & (std::abs(sum) < limit);
      };
      for (int64_t index = 0; index < sums.columns; index += kChunk) {
        float values[kChunk];
        const int64_t count = sums.read(filter, index, kChunk, values);
        int faint = 0;
        for (int64_t i = 0; i < count; ++i) faint += is_faint(values[i]);
        for (int64_t i = 0; faint && i < count && terms_left >= 0; ++i) {
          if (is_faint(values[i])) restore(filter, index + i);
        }
      }
    }
  });
  return terms_left >= 0;
}

}  // namespace ckconv::cpu
