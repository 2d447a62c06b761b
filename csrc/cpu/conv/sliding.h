// An fp32 convolution whose groups are too small for a matrix product, depthwise ones above all.
#pragma once

#include "core/problem.h"
#include "cpu/conv/operands.h"
#include "cpu/kernels.h"
#include "cpu/support/buffers.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

class SlidingConv {
 public:
  static bool suits(const ConvProblem& problem);

  SlidingConv(const ConvProblem& problem, const ReadWeights& read_weights);

  void run(const Geometry& geometry, const void* x, const Output& output,
           const Placement& placement, const ParallelFor& parallel_for) const;

 private:
  // A part of one plane of the output, which stays in the cache while it is worked on.
  struct Box {
    int64_t image;
    int64_t d;
    int64_t h;
    int64_t lines;
    int64_t w;
    int64_t pixels;  // On each line, `spacing_` apart.
    int64_t channel;
    int64_t channels;
  };
  struct Tensors;

  Box largest_box(const Geometry& geometry) const;
  void run_box(const Tensors& tensors, const Box& box) const;
  void apply_expression(const Tensors& tensors, const Box& box) const;
  int64_t taps_in_pass(int64_t left) const;

  const VectorPath& path_;
  Window window_;
  Grouping grouping_;
  int64_t in_channels_;
  int64_t out_channels_;
  int64_t group_inputs_;
  int64_t group_outputs_;
  // Under a dilation, it is the pixels this far apart that share inputs.
  int64_t spacing_;
  AlignedFloats weights_;  // [vector][plane][row][group input][column][lane]
};

}  // namespace ckconv::cpu
