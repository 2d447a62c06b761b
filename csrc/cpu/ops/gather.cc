#include "cpu/ops/gather.h"

#include <algorithm>
#include <utility>

#include "cpu/support/tasks.h"
#include "cpu/support/vector_path.h"

namespace ckconv::cpu {
namespace {

constexpr int64_t kFill = Stretch::kFill;
constexpr int64_t kLongestLine = 1024;
// Below this mean length, copying runs is slower than looking up each element.
constexpr int64_t kShortRun = 8;

int64_t add_offsets(int64_t a, int64_t b) { return a == kFill || b == kFill ? kFill : a + b; }

// An axis whose stretches can be found by index.
class Axis {
 public:
  explicit Axis(const GatherAxis& stretches) : stretches_(stretches) {
    int64_t end = 0;
    for (const Stretch& stretch : stretches) ends_.push_back(end += stretch.count);
  }

  int64_t size() const { return ends_.back(); }

  // Calls `visit` with the stretches that cover the indices from `begin` up to `end`.
  template <class Visit>
  void for_each(int64_t begin, int64_t end, Visit visit) const {
    for (size_t i = std::ranges::upper_bound(ends_, begin) - ends_.begin(); begin < end; ++i) {
      const auto [count, offset, stride] = stretches_[i];
      const int64_t skipped = count - (ends_[i] - begin), stop = std::min(ends_[i], end);
      visit(Stretch{stop - begin, offset + skipped * stride, stride});
      begin = stop;
    }
  }

  int64_t offset(int64_t index) const {
    int64_t found = 0;
    for_each(index, index + 1, [&](const Stretch& stretch) { found = stretch.offset; });
    return found;
  }

 private:
  const GatherAxis& stretches_;
  std::vector<int64_t> ends_;
};

// The last few axes, or none, spelled out once: as runs of neighbouring elements and, if those are
// short, as offsets.
struct Pattern {
  // Takes its axes off the end of `axes`, and leaves at least one.
  explicit Pattern(std::vector<Axis>& axes) {
    while (axes.size() > 1 && axes.back().size() * length <= kLongestLine) {
      const std::vector<Stretch> inner = std::exchange(runs, {});
      axes.back().for_each(0, axes.back().size(),
                           [&](const Stretch& rows) { repeat(inner, rows); });
      length *= axes.back().size();
      axes.pop_back();
    }
    if (std::ssize(runs) * kShortRun <= length) return;
    offsets.reserve(length);
    for (const auto [count, offset, stride] : runs) {
      for (int64_t i = 0; i < count; ++i) offsets.push_back(offset + i * stride);
    }
  }

  // Appends `inner`, which has `length` elements, for each index of `rows`.
  void repeat(const std::vector<Stretch>& inner, const Stretch& rows) {
    if (rows.offset == kFill) return append(rows.count * length, kFill);
    if (is_whole(inner, rows)) return append(rows.count * length, rows.offset + inner[0].offset);
    for (int64_t row = 0; row < rows.count; ++row) {
      for (const Stretch& run : inner) {
        append(run.count, add_offsets(rows.offset + row * rows.stride, run.offset));
      }
    }
  }

  void append(int64_t count, int64_t offset) {
    if (runs.empty() || offset != runs.back().offset + runs.back().count * runs.back().stride) {
      runs.push_back({0, offset, offset != kFill});
    }
    runs.back().count += count;
  }

  // Whether the lines of `rows` follow each other in the input with no gap.
  bool is_whole(const std::vector<Stretch>& line, const Stretch& rows) const {
    return line.size() == 1 && line[0].offset != kFill && rows.stride == length;
  }

  // Writes a line for each index of `rows`, and returns the end of what it wrote.
  template <class T>
  T* copy(const Stretch& rows, const T* x, T fill, T* y) const {
    if (rows.offset == kFill) return std::fill_n(y, rows.count * length, fill);
    if (is_whole(runs, rows)) {
      return std::copy_n(x + rows.offset + runs[0].offset, rows.count * length, y);
    }
    for (int64_t row = 0; row < rows.count; ++row) {
      const int64_t start = rows.offset + row * rows.stride;
      if (!offsets.empty()) {
        for (const int64_t offset : offsets) *y++ = offset == kFill ? fill : x[start + offset];
        continue;
      }
      for (const Stretch& run : runs) {
        y = run.offset == kFill ? std::fill_n(y, run.count, fill)
                                : copy_run(x + start + run.offset, run.count, y);
      }
    }
    return y;
  }

  int64_t length = 1;
  std::vector<Stretch> runs{{1, 0, 1}};
  std::vector<int64_t> offsets;
};

// T is an integer of the elements' size.
template <class T>
void gather_as(DType dtype, std::vector<Axis> axes, float fill, const void* x, void* y,
               const ParallelFor& parallel_for) {
  T fill_bits;
  chosen_path().narrow(dtype, &fill, &fill_bits, 1);
  const Pattern line(axes);
  const int64_t length = line.length, height = axes.back().size();
  int64_t lines = 1;
  for (const Axis& axis : axes) lines *= axis.size();

  run_ranges(parallel_for, lines, length, [&](int64_t first, int64_t end) {
    T* to = static_cast<T*>(y) + first * length;
    for (int64_t plane = first / height; plane * height < end; ++plane) {
      int64_t start = 0, left = plane;
      for (size_t axis = axes.size() - 1; axis-- > 0; left /= axes[axis].size()) {
        start = add_offsets(start, axes[axis].offset(left % axes[axis].size()));
      }
      const int64_t top = plane * height;
      axes.back().for_each(std::max(first, top) - top, std::min(end - top, height),
                           [&](Stretch rows) {
                             rows.offset = add_offsets(start, rows.offset);
                             to = line.copy(rows, static_cast<const T*>(x), fill_bits, to);
                           });
    }
  });
}

}  // namespace

void gather(DType dtype, const std::vector<GatherAxis>& axes, float fill, const void* x, void* y,
            const ParallelFor& parallel_for) {
  const auto copy = size_of(dtype) == 4   ? gather_as<uint32_t>
                    : size_of(dtype) == 2 ? gather_as<uint16_t>
                                          : gather_as<uint8_t>;
  copy(dtype, std::vector<Axis>(axes.begin(), axes.end()), fill, x, y, parallel_for);
}

}  // namespace ckconv::cpu
