#include "cpu/dense.h"

#include <mutex>
#include <optional>

#include "cpu/implicit_gemm.h"
#include "cpu/panels.h"
#include "cpu/winograd.h"

namespace ckconv::cpu {

struct DenseConv::Methods {
  // The image's size is not known before a run, so a form is set up when it is first chosen.
  struct Option {
    std::optional<Cut> cut;
    std::unique_ptr<const Winograd> winograd;
  };

  Methods(const ConvProblem& given, const ReadWeights& read_weights,
          const ParallelFor& parallel_for)
      : problem(given), weights(problem, read_weights, parallel_for), direct(problem, weights) {
    for (int form = 0; form < kFormCount; ++form) options[form].cut = Cut::of(problem.window, form);
  }

  // The batch has no say, so that an image gives the same bits in any. Null is the direct sum.
  Option* cheapest(const Geometry& geometry) {
    Option* best = nullptr;
    double least = direct.cost(geometry);
    for (Option& option : options) {
      if (!option.cut) continue;
      const double cost = Winograd::cost(problem, geometry, *option.cut);
      if (cost < least) best = &option, least = cost;
    }
    return best;
  }

  const Winograd& set_up(Option& option, const ParallelFor& parallel_for) {
    const std::lock_guard lock(mutex);
    if (!option.winograd) {
      option.winograd = std::make_unique<Winograd>(problem, weights, *option.cut, parallel_for);
    }
    return *option.winograd;
  }

  const ConvProblem problem;
  const Panels weights;
  const ImplicitGemm direct;
  Option options[kFormCount];
  std::mutex mutex;
};

DenseConv::DenseConv(const ConvProblem& problem, const ReadWeights& read_weights,
                     const ParallelFor& parallel_for)
    : methods_(std::make_shared<Methods>(problem, read_weights, parallel_for)) {}

void DenseConv::run(const Geometry& geometry, const void* x, const Output& output,
                    const Placement& placement, const ParallelFor& parallel_for) const {
  if (geometry.batch * volume(geometry.out) == 0) return;
  if (Methods::Option* option = methods_->cheapest(geometry)) {
    methods_->set_up(*option, parallel_for).run(geometry, x, output, placement, parallel_for);
  } else {
    methods_->direct.run(geometry, x, output, placement, parallel_for);
  }
}

}  // namespace ckconv::cpu
