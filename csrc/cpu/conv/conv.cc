#include "cpu/conv/packed_kernel.h"
#include "cpu/kernels.h"
#include "cpu/ops/layout.h"

namespace ckconv::cpu {
namespace {

PackedKernel pack(const ConvProblem& problem, const void* weights,
                  const ParallelFor& parallel_for) {
  const VectorPath& path = chosen_path();
  const int64_t depth = problem.filter_size(), columns = problem.out_channels / problem.groups;
  const auto read = [&](const WeightBlock& block, float* to, int64_t stride) {
    const int64_t first = (block.group * columns + block.column) * depth + block.row;
    transpose(path, {problem.dtype, element(weights, problem.dtype, first), depth}, block.columns,
              block.rows, {DType::f32, to, stride});
  };
  if (Pointwise::suits(problem)) return Pointwise(problem, read, parallel_for);
  if (SlidingConv::suits(problem)) return SlidingConv(problem, read);
  if (is_depthwise(problem)) return Depthwise(problem, read);
  return DenseConv(problem, read, parallel_for);
}

}  // namespace

struct Conv::Packed {
  ConvProblem problem;
  PackedKernel kernel;
};

Conv::Conv(const ConvProblem& problem, const void* weights, const ParallelFor& parallel_for)
    : packed_(new Packed{problem, pack(problem, weights, parallel_for)}) {}

Conv::~Conv() = default;

void Conv::run(const Geometry& geometry, const void* x, const EpilogueInputs& inputs, void* y,
               const ParallelFor& parallel_for) const {
  std::optional<FusedEpilogue> fused;
  const Output output = output_of(packed_->problem, inputs, y, fused);
  const Placement placement = Placement::dense(geometry.out, packed_->problem.out_channels);
  std::visit([&](const auto& kernel) { kernel.run(geometry, x, output, placement, parallel_for); },
             packed_->kernel);
}

}  // namespace ckconv::cpu
