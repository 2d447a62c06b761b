#include "cpu/winograd/weight_structure.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "cpu/support/tasks.h"
#include "cpu/winograd/fixed_point.h"

namespace ckconv::cpu {
namespace {

// Fewer weights cannot show that they are random.
constexpr int64_t kFewWeights = 16;
// Learned bf16 weights repeat a given neighbour about once in 300.
constexpr int64_t kWeightsPerRepeat = 32, kChanceRepeats = 2;
// The least of n random weights is about 1 / n of the largest, and even in bf16 has 8 bits.
constexpr float kStepsPerWeight = 16;
// Rounding to fp16 makes a zero of about one learned weight in a million.
constexpr int64_t kWeightsPerChanceZero = 1 << 16;
// A whole filter has no property that a part of it lacks, so only zeros are sought in all of it.
constexpr int64_t kSampleWeights = 512, kLeastSampleChannels = 8;
// The step and the end of fp16's subnormal numbers.
constexpr float kHalfStep = 0x1p-24f, kLeastNormalHalf = 0x1p-14f;

enum class Verdict : char { learned, lone_zero, structured };

// A group's input channels. One is dead if all its weights are zero, or have underflowed in fp16.
// Its zeros are no mask.
struct Channels {
  std::vector<int64_t> live, dead;

  Channels(const Panels& weights, int64_t group, int64_t taps, int64_t count) {
    const auto is_alive = [](float weight) {
      const float size = std::abs(weight);
      return size >= kLeastNormalHalf || lowest_bit(size) < kHalfStep;
    };
    const auto has_life = [&](int64_t channel) {
      for (int64_t column = 0; column < weights.columns(); column += weights.stride(column)) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          const float* row = weights.at(group, column, tap * count + channel);
          if (std::any_of(row, row + weights.stride(column), is_alive)) return true;
        }
      }
      return false;
    };
    for (int64_t channel = 0; channel < count; ++channel) {
      (has_life(channel) ? live : dead).push_back(channel);
    }
  }
};

// What one panel shows of each of its filters.
class Tally {
 public:
  Tally(const float* panel, int64_t width, int64_t taps, const Channels& channels)
      : size_(taps * std::ssize(channels.live)) {
    static constexpr float kZeros[kMaxPanelWidth] = {};
    const int64_t tap_stride = (std::ssize(channels.live) + std::ssize(channels.dead)) * width;
    const auto sample =
        channels.live | std::views::take(std::max(kSampleWeights / taps, kLeastSampleChannels));
    sample_size_ = taps * std::ssize(sample);
    std::ranges::fill(step_, INFINITY);
    const float* previous = kZeros;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const float* rows = panel + tap * tap_stride;
      count_nonzeros(rows, channels.live, width, live_nonzeros_);
      count_nonzeros(rows, channels.dead, width, dead_nonzeros_);
      const int64_t to_opposite = (taps - 1 - 2 * tap) * tap_stride;
      for (const int64_t channel : sample) {
        const float* row = rows + channel * width;
        add_to_sample(row, previous, to_opposite < 0 ? row + to_opposite : kZeros, width);
        previous = row;
      }
    }
  }

  Verdict verdict(int64_t filter) const {
    // A filter of zeros gives exact zeros either way.
    if (live_nonzeros_[filter] == 0 && dead_nonzeros_[filter] == 0) return Verdict::learned;
    const int64_t zeros = size_ - live_nonzeros_[filter];
    const bool has_one_sign = least_[filter] >= 0 || greatest_[filter] <= 0;
    const bool has_repeats = repeats_[filter] > kChanceRepeats + sample_size_ / kWeightsPerRepeat;
    const float largest = std::max(greatest_[filter], -least_[filter]);
    if (size_ < kFewWeights || zeros > 1 || has_one_sign || has_repeats ||
        is_fixed_point(step_[filter], largest, kStepsPerWeight * sample_size_)) {
      return Verdict::structured;
    }
    return zeros ? Verdict::lone_zero : Verdict::learned;
  }

 private:
  static void count_nonzeros(const float* rows, const std::vector<int64_t>& channels, int64_t width,
                             int32_t* __restrict counts) {
    for (const int64_t channel : channels) {
      for (int64_t i = 0; i < width; ++i) counts[i] += rows[channel * width + i] != 0;
    }
  }

  void add_to_sample(const float* __restrict row, const float* __restrict previous,
                     const float* __restrict opposite, int64_t width) {
    for (int64_t i = 0; i < width; ++i) {
      const float weight = row[i], size = std::abs(weight), step = lowest_bit(size);
      repeats_[i] += (size == std::abs(previous[i])) | (size == std::abs(opposite[i]));
      least_[i] = weight < least_[i] ? weight : least_[i];
      greatest_[i] = weight > greatest_[i] ? weight : greatest_[i];
      step_[i] = step < step_[i] ? step : step_[i];
    }
  }

  int64_t size_;  // A filter's weights in the live channels.
  int32_t live_nonzeros_[kMaxPanelWidth] = {};
  int32_t dead_nonzeros_[kMaxPanelWidth] = {};
  // The rest describes the sample: all taps of the first live channels.
  int64_t sample_size_;
  int32_t repeats_[kMaxPanelWidth] = {};  // Of the preceding channel's or the opposite tap's size.
  float least_[kMaxPanelWidth] = {};
  float greatest_[kMaxPanelWidth] = {};
  float step_[kMaxPanelWidth];
};

}  // namespace

FilterLists find_structured_filters(const ConvProblem& problem, const Panels& weights,
                                    const ParallelFor& parallel_for) {
  const int64_t taps = volume(problem.window.filter), columns = weights.columns();
  const int64_t channels = problem.in_channels / problem.groups;
  const int64_t width = chosen_path().panel_width, panels = ceil_div(columns, width);
  std::vector<Channels> groups;
  for (int64_t group = 0; group < problem.groups; ++group) {
    groups.emplace_back(weights, group, taps, channels);
  }

  std::vector<Verdict> verdicts(problem.out_channels);
  const auto judge_panels = [&](int64_t first, int64_t end) {
    for (int64_t panel = first; panel < end; ++panel) {
      const int64_t group = panel / panels, column = panel % panels * width;
      const Tally tally(weights.at(group, column, 0), weights.stride(column), taps, groups[group]);
      for (int64_t i = 0; i < std::min(width, columns - column); ++i) {
        verdicts[group * columns + column + i] = tally.verdict(i);
      }
    }
  };
  run_ranges(parallel_for, problem.groups * panels, taps * channels * width, judge_panels);

  if (std::ranges::count(verdicts, Verdict::lone_zero) >
      problem.out_channels * problem.filter_size() / kWeightsPerChanceZero) {
    std::ranges::replace(verdicts, Verdict::lone_zero, Verdict::structured);
  }
  FilterLists lists(problem.groups);
  for (int64_t filter = 0; filter < problem.out_channels; ++filter) {
    if (verdicts[filter] == Verdict::structured)
      lists[filter / columns].push_back(filter % columns);
  }
  return lists;
}

}  // namespace ckconv::cpu
