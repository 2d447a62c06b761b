#include "cpu/conv/implicit_gemm.h"

#include <algorithm>
#include <memory>

#include "cpu/conv/fused_epilogue.h"
#include "cpu/ops/layout.h"
#include "cpu/support/tasks.h"

namespace ckconv::cpu {
namespace {

constexpr int64_t kBlockColumns = 256;
// In multiply-adds.
constexpr int64_t kLeastTaskWork = 1 << 18;
// With fewer rows than this, fetching a panel takes longer than using it.
constexpr int64_t kLeastRows = 8 * kTileRows;

}  // namespace

struct ImplicitGemm::Workspace {
  PatchBlock patches;
  alignas(kAlignment) float sums[kBlockRows * kBlockColumns];
};

double ImplicitGemm::cost(const Geometry& geometry) const {
  const Window& window = problem_.window;
  double products = problem_.in_channels / problem_.groups * (filters_ ? share_of_dots() : 1);
  for (int axis = 0; axis < 3; ++axis) {
    // Most taps in the padding are skipped. At either end, they form a triangle.
    const double pad = std::max<int64_t>(geometry.pads_begin[axis], 0);
    const double skipped = pad * pad / (window.strides[axis] * window.dilations[axis]);
    const double taps = double(geometry.out[axis]) * window.filter[axis];
    products *= std::max(taps - skipped, taps / 2);
  }
  const double epilogue = 16.0 * volume(geometry.out);
  return (products + epilogue) * ceil_div(columns_, path_.lanes);
}

double ImplicitGemm::share_of_dots() const {
  // Gathering a sum from the lanes costs about as much as this many steps.
  constexpr double kGathering = 5;
  double steps = 0;
  for (const Chunk& chunk : reduction_.chunks) {
    steps += chunk.segments * ceil_div(chunk.length, path_.lanes) + kGathering;
  }
  // One vector of columns loads a value for each multiply-add, and runs below the peak.
  return steps * columns_ / (1.2 * reduction_.depth);
}

ImplicitGemm::ImplicitGemm(const ConvProblem& problem, const Panels& weights)
    : path_(chosen_path()),
      problem_(problem),
      weights_(weights),
      reduction_(problem),
      columns_(weights.columns()) {
  if (columns_ >= path_.lanes || share_of_dots() >= 1) return;
  const int64_t depth = reduction_.depth;
  filters_ = aligned_floats(problem.out_channels * depth);
  for (int64_t group = 0; group < problem.groups; ++group) {
    transpose(path_, {DType::f32, weights.at(group, 0, 0), weights.stride(0)}, depth, columns_,
              {DType::f32, &filters_[group * columns_ * depth], depth});
  }
}

ImplicitGemm::Extent ImplicitGemm::task_size(int64_t pixels) const {
  const int64_t panels = ceil_div(columns_, path_.panel_width);
  const int64_t work = pixels * problem_.groups * weights_.padded_columns() * reduction_.depth;
  const int64_t wanted = std::min(kEnoughTasks, work / kLeastTaskWork);
  // How many pieces each axis is cut into.
  int64_t down = ceil_div(pixels, kBlockRows);
  int64_t across = ceil_div(panels, kBlockColumns / path_.panel_width);
  int64_t deep = ceil_div(problem_.groups, std::max<int64_t>(kBlockColumns / columns_, 1));
  while (down * across * deep < wanted) {
    const bool tall = pixels / down >= 2 * kLeastRows, wide = across < panels;
    if (deep < problem_.groups) {
      deep *= 2;
    } else if (tall && (!wide || pixels / down > 2 * columns_ / across)) {
      down *= 2;
    } else if (wide) {
      across *= 2;
    } else {
      break;
    }
  }
  return {.rows = round_up(ceil_div(pixels, down), kTileRows),
          .groups = ceil_div(problem_.groups, deep),
          .columns = ceil_div(panels, across) * path_.panel_width};
}

void ImplicitGemm::run(const Geometry& geometry, const void* x, const Output& output,
                       const Placement& placement, const ParallelFor& parallel_for) const {
  const int64_t pixels = geometry.batch * volume(geometry.out);
  const Extent size = task_size(pixels);
  const int64_t across = ceil_div(columns_, size.columns);
  const int64_t deep = ceil_div(problem_.groups, size.groups);
  const auto task = [&](int64_t index) {
    thread_local std::unique_ptr<Workspace> workspace;
    if (!workspace) workspace.reset(new Workspace);
    const Extent begin{index / across / deep * size.rows, index / across % deep * size.groups,
                       index % across * size.columns};
    const Extent end{std::min(begin.rows + size.rows, pixels),
                     std::min(begin.groups + size.groups, problem_.groups),
                     std::min(begin.columns + size.columns, columns_)};
    run_task(geometry, x, output, placement, begin, end, *workspace);
  };
  run_tasks(parallel_for, ceil_div(pixels, size.rows) * deep * across, std::cref(task));
}

void ImplicitGemm::run_task(const Geometry& geometry, const void* x, const Output& output,
                            const Placement& placement, const Extent& begin, const Extent& end,
                            Workspace& workspace) const {
  Product product{};
  product.rows = end.rows - begin.rows;
  workspace.patches.select(problem_, geometry, placement, begin.rows, product.rows);
  product.row_offsets = workspace.patches.output_offsets();

  for (int64_t group = begin.groups; group < end.groups; ++group) {
    for (const Chunk& chunk : reduction_.chunks) {
      const bool last_chunk = &chunk == &reduction_.chunks.back();
      product.a = workspace.patches.gather(path_, reduction_, chunk, x, group);
      product.segments = chunk.segments;
      product.length = chunk.length;
      product.resume = chunk.start > 0;
      product.output = last_chunk && !output.fused ? &output : nullptr;
      for (int64_t column = begin.columns; column < end.columns; column += path_.panel_width) {
        product.b = weights_.at(group, column, chunk.start);
        product.columns = std::min(path_.panel_width, end.columns - column);
        product.sums = workspace.sums + (column - begin.columns) * product.rows;
        product.first_channel = group * columns_ + column;

        // After its last panel, a thread most often goes on to the neighbouring task.
        const Chunk* next_chunk = &chunk;
        int64_t next_column = column + product.columns;
        if (next_column == end.columns) {
          next_chunk = last_chunk ? &reduction_.chunks.front() : &chunk + 1;
          next_column = last_chunk ? end.columns % columns_ : begin.columns;
        }
        product.next_b = weights_.at(group, next_column, next_chunk->start);
        product.next_b_size = next_chunk->depth() * weights_.stride(next_column);
        if (filters_) {
          product.b = &filters_[product.first_channel * reduction_.depth + chunk.start];
          path_.dot(product, reduction_.depth);
        } else {
          path_.multiply(product);
        }
        if (last_chunk && output.fused) {
          output.fused->finish(
              {DType::f32, product.sums, {weights_.stride(column), nullptr}, false},
              {0, {0, product.row_offsets}, product.rows, product.first_channel, product.columns});
        }
      }
    }
  }
}

}  // namespace ckconv::cpu
