#include "cpu/conv/dense.h"

#include <algorithm>
#include <mutex>
#include <optional>
#include <ranges>

#include "cpu/conv/implicit_gemm.h"
#include "cpu/conv/panels.h"
#include "cpu/winograd/direct_filters.h"
#include "cpu/winograd/weight_structure.h"
#include "cpu/winograd/winograd.h"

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
  Option* cheapest(const Geometry& geometry, const ParallelFor& parallel_for) {
    Option* best = nullptr;
    double least = direct.cost(geometry);
    for (Option& option : options) {
      if (!option.cut) continue;
      const double cost = Winograd::cost(problem, geometry, *option.cut);
      if (cost < least) best = &option, least = cost;
    }
    if (!best) return nullptr;
    examine_weights(parallel_for);
    if (is_all_structured) return nullptr;
    return structured && least + structured->cost(geometry) >= direct.cost(geometry) ? nullptr
                                                                                     : best;
  }

  // Waits until a form would pay, so that other layers are spared the pass.
  void examine_weights(const ParallelFor& parallel_for) {
    const std::lock_guard lock(mutex);
    if (is_examined) return;
    FilterLists filters = find_structured_filters(problem, weights, parallel_for);
    const int64_t most = std::ranges::max(filters | std::views::transform(std::ranges::ssize));
    is_all_structured = most == weights.columns();
    if (most > 0 && !is_all_structured)
      structured.emplace(problem, weights, std::move(filters), parallel_for);
    is_examined = true;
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
  bool is_examined = false;
  bool is_all_structured = false;  // In some group.
  std::optional<DirectFilters> structured;
  std::mutex mutex;
};

DenseConv::DenseConv(const ConvProblem& problem, const ReadWeights& read_weights,
                     const ParallelFor& parallel_for)
    : methods_(std::make_shared<Methods>(problem, read_weights, parallel_for)) {}

void DenseConv::run(const Geometry& geometry, const void* x, const Output& output,
                    const Placement& placement, const ParallelFor& parallel_for) const {
  if (geometry.batch * volume(geometry.out) == 0) return;
  if (Methods::Option* option = methods_->cheapest(geometry, parallel_for)) {
    std::optional<DirectFilters::Sums> direct_sums;
    if (methods_->structured)
      direct_sums.emplace(methods_->structured->sum(geometry, x, parallel_for));
    methods_->set_up(*option, parallel_for)
        .run(geometry, x, direct_sums, output, placement, parallel_for);
  } else {
    methods_->direct.run(geometry, x, output, placement, parallel_for);
  }
}

}  // namespace ckconv::cpu
