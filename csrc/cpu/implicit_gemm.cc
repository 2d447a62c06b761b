#include "cpu/implicit_gemm.h"

#include <algorithm>
#include <memory>

#include "cpu/fused_epilogue.h"
#include "cpu/tasks.h"

namespace ckconv::cpu {
namespace {

constexpr int64_t kBlockColumns = 256;
// In multiply-adds.
constexpr int64_t kLeastTaskWork = 1 << 19;
// With fewer rows than this, fetching a panel takes longer than using it.
constexpr int64_t kLeastRows = 8 * kTileRows;
// Fewer weights than this are packed before another thread has woken.
constexpr int64_t kFewWeights = 1 << 16;

}  // namespace

struct ImplicitGemm::Workspace {
  PatchBlock patches;
  alignas(kAlignment) float sums[kBlockRows * kBlockColumns];
};

ImplicitGemm::ImplicitGemm(const ConvProblem& problem, const ReadWeights& read_weights,
                           const ParallelFor& parallel_for)
    : path_(chosen_path()),
      problem_(problem),
      reduction_(problem),
      columns_(problem.out_channels / problem.groups),
      padded_columns_(round_up(columns_, path_.lanes)),
      weights_(aligned_floats(problem.groups * reduction_.depth * padded_columns_)) {
  const int64_t chunks = std::ssize(reduction_.chunks);
  const auto pack_chunk = [&](int64_t task) {
    const int64_t group = task / chunks;
    const Chunk& chunk = reduction_.chunks[task % chunks];
    for (int64_t column = 0; column < columns_; column += path_.panel_width) {
      const int64_t width = std::min(path_.panel_width, columns_ - column);
      const int64_t stride = padded_width(column);
      float* to = panel(group, chunk, column);
      if (width < stride) std::fill_n(to, chunk.depth() * stride, 0.0f);
      read_weights({group, chunk.start, chunk.depth(), column, width}, to, stride);
    }
  };
  if (problem.out_channels * reduction_.depth < kFewWeights) {
    serial_for(problem.groups * chunks, pack_chunk);
  } else {
    parallel_for(problem.groups * chunks, pack_chunk);
  }
}

int64_t ImplicitGemm::padded_width(int64_t column) const {
  return std::min(path_.panel_width, padded_columns_ - column);
}

float* ImplicitGemm::panel(int64_t group, const Chunk& chunk, int64_t column) const {
  return &weights_[(group * reduction_.depth + chunk.start) * padded_columns_ +
                   column * chunk.depth()];
}

ImplicitGemm::Extent ImplicitGemm::task_size(int64_t pixels) const {
  const int64_t panels = ceil_div(columns_, path_.panel_width);
  const int64_t work = pixels * problem_.groups * padded_columns_ * reduction_.depth;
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
  if (pixels == 0) return;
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
        product.b = panel(group, chunk, column);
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
        product.next_b = panel(group, *next_chunk, next_column);
        product.next_b_size = next_chunk->depth() * padded_width(next_column);
        path_.multiply(product);
        if (last_chunk && output.fused) {
          output.fused->finish(
              {DType::f32, product.sums, {padded_width(column), nullptr}, false},
              {0, {0, product.row_offsets}, product.rows, product.first_channel, product.columns});
        }
      }
    }
  }
}

}  // namespace ckconv::cpu
