// The left matrix of the implicit GEMM: one row for each output pixel, which holds the inputs under
// its window. It is never built; a block of it is a table of pointers into the image.
#pragma once

#include <vector>

#include "core/problem.h"
#include "cpu/conv/operands.h"
#include "cpu/support/buffers.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

inline constexpr int64_t kBlockRows = 36 * kTileRows;
inline constexpr int64_t kChunkDepth = 288;
inline constexpr int64_t kChunkSegments = 32;

// The part of the reduction that one pass covers: a stretch of each of some segments.
struct Chunk {
  int64_t first_segment;
  int64_t segments;
  int64_t offset;
  int64_t length;
  int64_t start;  // In the whole reduction.

  int64_t depth() const { return segments * length; }
};

// A row's cut into segments, which are contiguous in the image, and into chunks. A segment is one
// tap's channels or, where those are few, a whole line of the filter.
struct Reduction {
  explicit Reduction(const ConvProblem& problem);

  int64_t segment_taps;
  int64_t depth;
  std::vector<Dims> segment_positions;  // Of each one's first tap, from the window's origin.
  std::vector<Chunk> chunks;
};

// A block of rows. It is large, and each thread keeps one.
class PatchBlock {
 public:
  // Takes on `rows` output pixels, counted across the batch, in an order of its own.
  void select(const ConvProblem& problem, const Geometry& geometry, const Placement& placement,
              int64_t first_pixel, int64_t rows);

  // Where each row's pixel is in the output.
  const int64_t* output_offsets() const { return output_offsets_; }

  // The table for `Product::a`, valid until the next call.
  const float* const* gather(const VectorPath& path, const Reduction& reduction, const Chunk& chunk,
                             const void* x, int64_t group);

 private:
  struct BorderPixel {
    int edges;  // Two bits for each axis: the window starts before the image; it ends after it.
    Dims origin;
    int64_t input_offset;
    int64_t output_offset;
  };

  const float* border_segment(const VectorPath& path, const Reduction& reduction,
                              const Chunk& chunk, const Dims& position, const void* x,
                              int64_t offset, float* stage) const;
  void mark_empty_tiles(const float** starts) const;

  DType dtype_;
  int64_t channels_;
  int64_t group_channels_;
  Dims image_;
  int64_t rows_;
  int64_t inner_rows_;  // These come first. Their windows lie wholly inside the image.
  int64_t input_offsets_[kBlockRows];
  int64_t output_offsets_[kBlockRows];
  BorderPixel border_[kBlockRows];
  const float* table_[kChunkSegments * kBlockRows];
  // Holds the segments that cannot be read in place: 16-bit ones, and those that are part padding.
  alignas(kAlignment) float staged_[kBlockRows * kChunkDepth];
};

}  // namespace ckconv::cpu
