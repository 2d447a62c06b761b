#include "ort/ops/products.h"

#include "ort/ops/checks.h"

namespace ckconv::ort {

ConvProblem read_product(Attributes& attributes, bool has_window) {
  ConvProblem problem{.dtype = attributes.dtype("dtype"),
                      .in_channels = attributes.integer("in_channels"),
                      .out_channels = attributes.integer("out_channels"),
                      .groups = has_window ? attributes.integer("group") : 1,
                      .window = has_window ? read_window(attributes) : Window{},
                      .epilogue = {}};
  if (problem.in_channels % problem.groups != 0 || problem.out_channels % problem.groups != 0) {
    throw std::invalid_argument("group is " + std::to_string(problem.groups) +
                                ", which does not divide in_channels and out_channels");
  }
  return problem;
}

Transposition read_transposition(Attributes& attributes, const Window& window) {
  Transposition transposition;
  transposition.output_padding = to_dims(attributes.integers("output_padding", window.rank), 0);
  if (window.auto_pad != AutoPad::none) {
    transposition.output_shape = to_dims(attributes.integers("output_shape", window.rank), 1);
  } else if (attributes.has("output_shape")) {
    throw std::invalid_argument("the attribute output_shape needs an auto_pad in place of pads");
  }
  return transposition;
}

Shape weight_shape_of(const ConvProblem& problem) {
  const Shape shape = activation_shape(problem.out_channels, problem.window.filter,
                                       problem.window.rank, problem.in_channels / problem.groups);
  element_count(shape);
  return shape;
}

Plan multiply_rows(const ConvProblem& problem, const Shape& x) {
  if (x.size() < 2 || x.size() > kMaxRank) refuse_shape("X", x, "but needs 2 to 6 axes");
  check_activation("X", x, x.size(), x.size() - 1, problem.in_channels);
  Plan plan{x, {.batch = element_count(std::span(x).first(x.size() - 1))}};
  plan.y.back() = problem.out_channels;
  element_count(plan.y);
  return plan;
}

}  // namespace ckconv::ort
