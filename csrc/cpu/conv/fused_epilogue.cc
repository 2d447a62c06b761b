#include "cpu/conv/fused_epilogue.h"

#include <cmath>

#include "cpu/support/buffers.h"

namespace ckconv::cpu {

FusedEpilogue::FusedEpilogue(const ConvProblem& problem, const EpilogueInputs& inputs, void* y)
    : dtype_(problem.dtype),
      y_(y),
      expression_alone_(problem.epilogue.expression, 1 + problem.epilogue.operands.size()) {
  const Epilogue& epilogue = problem.epilogue;
  for (size_t index = 0; index < epilogue.operands.size(); ++index) {
    const bool full = epilogue.operands[index] == OperandKind::full;
    inputs_[input_count_++] = {inputs.operands[index], full ? Input::full : Input::channel};
  }
  Step steps[kMaxValues - kMaxSources];
  size_t count = 0;
  const auto prepend = [&](Operator code, Input input) {
    inputs_[input_count_++] = input;
    steps[count++] = {code, {0, input_count_, 0}};
  };
  prepend(Operator::add, {inputs.bias, Input::channel});
  if (epilogue.residual) prepend(Operator::add, {inputs.residual, Input::full});
  if (epilogue.clamp_min != -INFINITY) prepend(Operator::max, {&epilogue.clamp_min, Input::scalar});
  if (epilogue.clamp_max != INFINITY) prepend(Operator::min, {&epilogue.clamp_max, Input::scalar});

  // Each of those steps goes on from the one before, and the last gives the expression's operand 0.
  const size_t added = count, first_step = 1 + input_count_;
  for (size_t step = 1; step < added; ++step) steps[step].arguments[0] = first_step + step - 1;
  for (Step step : epilogue.expression) {
    for (size_t& value : step.arguments) {
      if (value == 0) {
        value = first_step + added - 1;
      } else if (value > epilogue.operands.size()) {
        value += 2 * added;
      }
    }
    steps[count++] = step;
  }
  whole_ = Evaluator({steps, count}, first_step);
}

void FusedEpilogue::finish(const Source& sums, const Tile& tile) const { run(whole_, sums, tile); }

void FusedEpilogue::finish_in_place(const Tile& tile) const {
  const void* first = element(y_, dtype_, tile.origin + tile.first_channel);
  run(expression_alone_, {dtype_, first, tile.layout, false}, tile);
}

void FusedEpilogue::run(const Evaluator& evaluator, const Source& sums, const Tile& tile) const {
  const int64_t first = tile.origin + tile.first_channel;
  Source sources[kMaxSources];
  size_t count = 0;
  sources[count++] = sums;
  for (const auto& [data, kind] : std::span(inputs_, input_count_)) {
    if (kind == Input::full) {
      sources[count++] = {dtype_, element(data, dtype_, first), tile.layout, false};
    } else if (kind == Input::channel) {
      sources[count++] = {DType::f32, element(data, DType::f32, tile.first_channel), {}, false};
    } else {
      sources[count++] = {DType::f32, data, {}, true};
    }
  }
  evaluator.run(sources, tile.pixels, tile.channels,
                {dtype_, element(y_, dtype_, first), tile.layout});
}

}  // namespace ckconv::cpu
