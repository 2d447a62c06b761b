// Runs an expression over a matrix. Its values stay in registers from step to step.
#pragma once

#include <span>

#include "core/expression.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {

class Evaluator {
 public:
  Evaluator() = default;
  Evaluator(std::span<const Step> steps, size_t operands);

  // `y` may be one of the operands. May throw std::bad_alloc.
  void run(const Source* operands, int64_t rows, int64_t columns, const Target& y) const;

 private:
  void run_dense(Source* operands, int64_t count, float* y) const;
  void run_in_blocks(const Source* operands, int64_t rows, int64_t columns, const Target& y) const;

  const VectorPath* path_ = &chosen_path();
  Activation activation_ = Activation::other;
  Instruction instructions_[kMaxValues - kMaxSources];
  int64_t instruction_count_ = 0;
  int64_t operand_count_ = 0;
};

}  // namespace ckconv::cpu
