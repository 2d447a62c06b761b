#include "cpu/evaluator.h"

#include <algorithm>

#include "cpu/buffers.h"

namespace ckconv::cpu {
namespace {

constexpr int64_t kBlockSize = 1024;
// Leaves room for a block's last vector, and keeps the slots apart in the cache.
constexpr int64_t kSlotSize = kBlockSize + 5 * kMaxLanes;

struct Block {
  int64_t row;
  int64_t rows;
  int64_t column;
  int64_t columns;

  int64_t size() const { return rows * columns; }

  bool is_dense(const Rows& layout) const {
    return !layout.offsets && (rows == 1 || layout.stride == columns);
  }

  // Moves a Source or a Target to the block's first element.
  template <class Matrix>
  Matrix within(Matrix matrix, bool repeats_column = false) const {
    int64_t first = repeats_column ? 0 : column;
    if (matrix.rows.offsets) {
      matrix.rows.offsets += row;
    } else {
      first += row * matrix.rows.stride;
    }
    matrix.data = element(matrix.data, matrix.dtype, first);
    return matrix;
  }
};

// The block of an operand as dense floats: in place, or in `slot`.
const float* fetch(const VectorPath& path, const Source& whole, const Block& block, float* slot) {
  const Source source = block.within(whole, whole.repeats_column);
  const bool dense = !source.repeats_column && block.is_dense(source.rows);
  const bool repeats_row = !source.rows.offsets && source.rows.stride == 0;
  // What repeats is still in the slot from an earlier block, which was no smaller.
  const bool kept = repeats_row && (block.row > 0 || (source.repeats_column && block.column > 0));
  if (dense && source.dtype == DType::f32) return static_cast<const float*>(source.data);
  if (kept) return slot;
  if (dense) {
    path.widen(source.dtype, source.data, slot, block.size());
  } else {
    path.read_block(source, block.rows, block.columns, slot);
  }
  return slot;
}

void evaluate_block(const VectorPath& path, const Expression& expression,
                    std::span<const Source> operands, const Block& block, const Target& y,
                    float* slots) {
  const float* values[kMaxValues];
  size_t count = 0;
  for (const Source& operand : operands) {
    values[count] = fetch(path, operand, block, slots + count * kSlotSize);
    ++count;
  }
  const bool dense = block.is_dense(y.rows);
  for (const Step& step : expression) {
    const auto [a, b, c] = step.arguments;
    const float* arguments[] = {values[a], values[b], values[c]};
    if (&step == &expression.back() && dense && y.dtype == DType::f32) {
      return path.apply(step.code, arguments, static_cast<float*>(y.data), block.size());
    }
    float* slot = slots + count * kSlotSize;
    path.apply(step.code, arguments, slot, block.size());
    values[count++] = slot;
  }
  if (dense) return path.narrow(y.dtype, values[count - 1], y.data, block.size());
  path.write_block(values[count - 1], block.rows, block.columns, y);
}

}  // namespace

void evaluate(const VectorPath& path, const Expression& expression,
              std::span<const Source> operands, int64_t rows, int64_t columns, const Target& y) {
  thread_local const AlignedFloats slots = aligned_floats(kMaxValues * kSlotSize);
  const int64_t width = round_up(even_piece(columns, kBlockSize), kMaxLanes);
  const int64_t height = kBlockSize / std::min(width, columns);
  for (int64_t column = 0; column < columns; column += width) {
    for (int64_t row = 0; row < rows; row += height) {
      const Block block{row, std::min(height, rows - row), column,
                        std::min(width, columns - column)};
      evaluate_block(path, expression, operands, block, block.within(y), slots.get());
    }
  }
}

}  // namespace ckconv::cpu
