// The epilogue of a convolution that has an expression. The kernels leave a tile's bare sums in the
// cache, and bias, residual and clamp become the expression's first steps.
#pragma once

#include <vector>

#include "cpu/kernels.h"
#include "cpu/vector_path.h"

namespace ckconv::cpu {

class FusedEpilogue {
 public:
  // Refers to `problem`.
  FusedEpilogue(const ConvProblem& problem, const EpilogueInputs& inputs, void* y);

  // The output pixels of a tile, and their channels.
  struct Tile {
    int64_t origin;
    Rows layout;  // Of each pixel's channel 0 in y, from the origin.
    int64_t pixels;
    int64_t first_channel;
    int64_t channels;
  };

  // May throw std::bad_alloc.
  void finish(const Source& sums, const Tile& tile) const;

 private:
  struct Input {
    const void* data;
    enum Kind { scalar, channel, full } kind;
  };

  const VectorPath& path_;
  DType dtype_;
  void* y_;
  std::vector<Input> inputs_;  // These follow the sums.
  Expression expression_;
};

}  // namespace ckconv::cpu
