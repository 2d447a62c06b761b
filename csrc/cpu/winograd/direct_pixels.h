// The direct sums of a few pixels, for the tiles whose transforms cannot be trusted.
#pragma once

#include <span>

#include "core/problem.h"
#include "cpu/conv/panels.h"

namespace ckconv::cpu {

struct ImagePanel {
  const ConvProblem& problem;
  const Geometry& geometry;
  const Panels& weights;
  const void* x;
  int64_t image;
  int64_t group;
  int64_t column;
};

// Writes [pixels][the panel's stride], for at most kMostTileOutputs output pixels.
void sum_pixels(const ImagePanel& operands, std::span<const Dims> pixels, float* sums);

}  // namespace ckconv::cpu
