// The epilogue of a convolution that has an expression. The kernels leave a tile's bare sums in the
// cache, and bias, residual and clamp become the expression's first steps.
#pragma once

#include "cpu/kernels.h"
#include "cpu/ops/evaluator.h"
#include "cpu/support/vector_path.h"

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
  // Applies the expression alone, to a tile of an fp32 y that holds the clamped sums.
  void finish_in_place(const Tile& tile) const;

 private:
  struct Input {
    const void* data;
    enum Kind { scalar, channel, full } kind;
  };

  void run(const Evaluator& evaluator, const Source& sums, const Tile& tile) const;

  DType dtype_;
  void* y_;
  Input inputs_[kMaxSources];  // These follow the sums. The expression's own come first.
  size_t input_count_ = 0;
  Evaluator whole_;
  Evaluator expression_alone_;
};

}  // namespace ckconv::cpu
